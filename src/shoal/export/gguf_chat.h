// What makes llama.cpp, given no flags, build the prompts that the model was trained on.
#pragma once

#include "shoal/export/exported_model.h"
#include "shoal/formats/gguf.h"

namespace shoal {

// The templates, with their arguments and the system message built in. The model must have a tokenizer.
void add_gguf_templates(const ExportedModel& model, GgufMetadata& metadata);

// Whether the file tells its reader to put a BOS before every prompt. One switch covers chat and plain text,
// so it is on only if the tokenizer adds a BOS and the template, if any, starts with one.
bool gguf_adds_bos(const TextCodec& codec);

}  // namespace shoal
