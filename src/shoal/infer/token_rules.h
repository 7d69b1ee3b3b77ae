// What a model's generation_config.json asks of an answer's tokens, with the meaning that transformers gives
// it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace shoal {

struct LogitBias {
  int32_t token = 0;
  float bias = 0;
};

// An answer as far as it has come.
struct AnswerSoFar {
  std::span<const int32_t> tokens;  // the prompt's too
  int64_t prompt_length = 0;
  bool has_room_for_one = false;  // and no more
  std::span<const int32_t> stop_tokens;
};

struct TokenRules {
  using Tokens = std::vector<int32_t>;

  // A sequence's last token is biased, or banned, wherever the others have just come. None is empty.
  std::vector<std::pair<Tokens, float>> sequence_bias;
  std::vector<Tokens> bad_words;
  Tokens suppressed;
  Tokens suppressed_at_begin;
  int64_t no_repeat_ngram_size = 0;
  // Stop tokens are banned until the answer, or the prompt with the answer, is this long.
  int64_t min_new_tokens = 0;
  int64_t min_length = 0;
  Tokens forced_bos;  // follows a prompt of one token
  Tokens forced_eos;  // takes the last place that there is room for
  std::vector<std::string> stop_strings;

  // All three are about the next token. A token may be listed more than once.
  std::vector<LogitBias> biases(std::span<const int32_t> tokens) const;
  Tokens banned(const AnswerSoFar& answer) const;
  // Unless it is empty, the token must be one of these.
  std::span<const int32_t> forced(const AnswerSoFar& answer) const;

  bool operator==(const TokenRules&) const = default;
};

}  // namespace shoal
