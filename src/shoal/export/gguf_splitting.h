// Which of llama.cpp's built-in ways of cutting text matches a tokenizer's steps.
#pragma once

#include "shoal/export/exported_model.h"
#include "shoal/text/bpe/setting.h"

namespace shoal {

struct GgufSplitting {
  bool is_byte_level = false;  // or else as SentencePiece
  std::string_view name = "default";
  bool adds_space = false;  // before a text
};

// `steps` are those of bpe::Description. Throws InputError, naming the step, if none matches.
GgufSplitting gguf_splitting(const ExportedModel& model, const bpe::Setting& steps, Reporter& reporter);

}  // namespace shoal
