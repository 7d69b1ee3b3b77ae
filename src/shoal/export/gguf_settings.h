// A model's config in llama.cpp's terms.
#pragma once

#include "shoal/export/exported_model.h"
#include "shoal/formats/gguf.h"
#include "shoal/models/gguf_form.h"

namespace shoal {

// Both throw InputError, naming it, for an option that llama.cpp would compute differently.
GgufForm gguf_form_of(const ExportedModel& model);
GgufMetadata gguf_settings(const ExportedModel& model, Reporter& reporter);

[[noreturn]] void refuse_for_gguf(const ExportedModel& model, std::string_view feature);

}  // namespace shoal
