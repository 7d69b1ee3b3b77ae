// A GGUF file as a model.
#pragma once

#include "shoal/formats/gguf_reader.h"
#include "shoal/loading/model_source.h"

namespace shoal {

// By its name or its first bytes, since Ollama's files have no ending.
bool is_gguf_file(const Path& file);

// The config.json that its settings stand for. Throws InputError for a file that is no model, or of a family
// that shoal lacks.
Json gguf_model_config(const GgufFile& file, Reporter& reporter);

// Its config and text files are written once, into the user's cache folder, so that the rest of shoal reads
// it as it does any folder.
ModelSource gguf_model_source(const GgufFile& file, const ModelReference& reference, Reporter& reporter);

}  // namespace shoal
