// A GGUF file's tokenizer, templates and sampling, as the files of a Hugging Face folder.
#pragma once

#include "shoal/formats/gguf_reader.h"

namespace shoal {

// Their contents, by name. They give llama.cpp's ids. Throws InputError for a kind of tokenizer that shoal
// lacks.
std::map<std::string, std::string> gguf_text_files(const GgufFile& file);

}  // namespace shoal
