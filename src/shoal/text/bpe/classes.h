// transformers' tokenizer classes. Each brings default special tokens, and steps that replace
// tokenizer.json's.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "shoal/text/bpe/setting.h"

namespace shoal::bpe {

enum class TokenizerClass : uint8_t { generic, gpt2, qwen2, qwen3_5, llama, gemma };

// Beside these AutoTokenizer takes tokenizer.json as written, whatever class is named.
bool ignores_tokenizer_class(std::string_view model_type);
// The class that it takes beside others, whatever is named; or generic.
TokenizerClass imposed_class(std::string_view model_type);

// `tokenizer_json` is null where the folder has vocab.json and merges.txt instead.
// `model_type` is from config.json, and empty without one.
TokenizerClass choose_class(const Setting& config, const Setting& tokenizer_json,
                            std::string_view model_type);

// The steps to use, in tokenizer.json's layout.
Setting class_steps(TokenizerClass kind, const Setting& config, const Setting& tokenizer_json);

// The steps of a class other than the generic one, complete enough for a tokenizer.json.
std::string class_steps_json(TokenizerClass kind, const Setting& config);

// Whether these steps cut text where Qwen2Tokenizer does.
bool cuts_as(TokenizerClass qwen, const Setting& steps);

// As tokenizer_class.
std::string_view class_name(TokenizerClass kind);

std::map<std::string, std::string> default_named_tokens(TokenizerClass kind);

}  // namespace shoal::bpe
