// A model's config in llama.cpp's terms.
#pragma once

#include "shoal/export/exported_model.h"
#include "shoal/formats/gguf.h"

namespace shoal {

struct GgufSettings {
  std::string architecture;
  GgufMetadata metadata;
  // What to divide each rotary frequency by. Empty where the metadata says it all.
  std::vector<float> frequency_divisors;
};

// Throws InputError, naming it, for an option that llama.cpp would compute differently.
GgufSettings gguf_settings(const ExportedModel& model, Reporter& reporter);

// The context, cut to any sliding window: a window changes nothing until the text is longer than it.
int64_t gguf_context(const ModelConfig& config);

// Says which type most of the file has.
void add_gguf_file_type(GgufType type, GgufMetadata& metadata);

[[noreturn]] void refuse_for_gguf(const ExportedModel& model, std::string_view feature);

}  // namespace shoal
