#include "shoal/infer/token_rules.h"

#include <algorithm>

namespace shoal {
namespace {

// Whether one more token could make `tokens` end with `sequence`.
bool would_complete(std::span<const int32_t> tokens, std::span<const int32_t> sequence) {
  const size_t head = sequence.size() - 1;
  return head <= tokens.size() && std::ranges::equal(tokens.last(head), sequence.first(head));
}

}  // namespace

std::vector<LogitBias> TokenRules::biases(std::span<const int32_t> tokens) const {
  std::vector<LogitBias> found;
  for (const auto& [sequence, bias] : sequence_bias) {
    if (would_complete(tokens, sequence)) found.push_back({sequence.back(), bias});
  }
  return found;
}

TokenRules::Tokens TokenRules::banned(const AnswerSoFar& answer) const {
  const int64_t length = std::ssize(answer.tokens);
  Tokens found = suppressed;
  const int64_t begin = answer.prompt_length + (answer.prompt_length == 1 && !forced_bos.empty() ? 1 : 0);
  if (length == begin) found.insert(found.end(), suppressed_at_begin.begin(), suppressed_at_begin.end());
  if (length < min_length || length - answer.prompt_length < min_new_tokens)
    found.insert(found.end(), answer.stop_tokens.begin(), answer.stop_tokens.end());
  for (const Tokens& word : bad_words) {
    const bool is_stop = word.size() == 1 && std::ranges::count(answer.stop_tokens, word[0]) > 0;
    if (!is_stop && would_complete(answer.tokens, word)) found.push_back(word.back());
  }
  for (int64_t start = 0; no_repeat_ngram_size > 0 && start + no_repeat_ngram_size <= length; ++start) {
    const std::span<const int32_t> ngram = answer.tokens.subspan(start, no_repeat_ngram_size);
    if (would_complete(answer.tokens, ngram)) found.push_back(ngram.back());
  }
  return found;
}

std::span<const int32_t> TokenRules::forced(const AnswerSoFar& answer) const {
  if (answer.has_room_for_one && !forced_eos.empty()) return forced_eos;
  return answer.tokens.size() == 1 ? forced_bos : std::span<const int32_t>();
}

}  // namespace shoal
