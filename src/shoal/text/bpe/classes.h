// transformers' tokenizer classes. Each brings default special tokens, and steps that replace
// tokenizer.json's.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "shoal/text/bpe/setting.h"

namespace shoal::bpe {

enum class TokenizerClass : uint8_t { generic, gpt2, qwen2, llama };

// `tokenizer_json` is null where the folder has vocab.json and merges.txt instead.
// `model_type` is from config.json, and empty without one.
TokenizerClass choose_class(const Setting& config, const Setting& tokenizer_json,
                            std::string_view model_type);

// The steps to use, in tokenizer.json's layout.
Setting class_steps(TokenizerClass kind, const Setting& config, const Setting& tokenizer_json);

std::map<std::string, std::string> default_named_tokens(TokenizerClass kind);

}  // namespace shoal::bpe
