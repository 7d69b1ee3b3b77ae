// A model's tokenizer, stop tokens and chat template as a GGUF file holds them.
#pragma once

#include "shoal/export/exported_model.h"
#include "shoal/formats/gguf.h"

namespace shoal {

// Throws InputError, naming the cause, for a tokenizer that llama.cpp does not have.
void add_gguf_tokenizer(const ExportedModel& model, GgufMetadata& metadata, Reporter& reporter);

}  // namespace shoal
