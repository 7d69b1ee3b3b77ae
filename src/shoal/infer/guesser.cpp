#include "shoal/infer/guesser.h"

#include <algorithm>

namespace shoal {
namespace {

struct Match {
  int64_t length = 0;
  int64_t end = 0;
};

// Of the tokens' end with an earlier stretch; the latest among the longest.
Match longest_match(std::span<const int32_t> tokens, int64_t enough) {
  const int64_t size = std::ssize(tokens);
  Match best;
  for (int64_t end = size - 1; end > best.length && best.length < enough; --end) {
    int64_t length = 0;
    while (length < std::min(end, enough) && tokens[end - 1 - length] == tokens[size - 1 - length]) ++length;
    if (length > best.length) best = {length, end};
  }
  return best;
}

}  // namespace

NgramGuesser::NgramGuesser() : chances_{0.15, 0.3, 0.45, 0.55, 0.65, 0.7, 0.75, 0.85} {}

double& NgramGuesser::chance_after(int64_t match) { return chances_[std::min(match, kLongestMatch) - 1]; }

void NgramGuesser::learn(std::span<const int32_t> tokens) {
  constexpr double kWeightOfNews = 0.1;
  for (int64_t i = 0; i < std::min(std::ssize(guessed_), std::ssize(tokens) - position_); ++i) {
    const bool is_right = tokens[position_ + i] == guessed_[i];
    double& chance = chance_after(match_ + i);
    chance += kWeightOfNews * ((is_right ? 1 : 0) - chance);
    if (!is_right) break;
  }
}

std::span<const int32_t> NgramGuesser::guess(std::span<const int32_t> tokens, int64_t most,
                                             double least_chance) {
  learn(tokens);
  const Match match = longest_match(tokens, kLongestMatch);
  position_ = std::ssize(tokens);
  match_ = match.length;
  guessed_.clear();
  if (match.length == 0) return {};
  // A match that reaches the end goes on into the guess itself, as a repetition does.
  for (int64_t from = match.end; from < match.end + most; ++from)
    guessed_.push_back(from < position_ ? tokens[from] : guessed_[from - position_]);

  int64_t count = 0;
  for (double chance = 1; count < most; ++count) {
    chance *= chance_after(match_ + count);
    if (chance < least_chance) break;
  }
  return std::span(guessed_).first(count);
}

}  // namespace shoal
