// Speculative decoding's guesses: what followed when the text last ended as it does now.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace shoal {

// For one answer. It learns how often matches of each length come true, whether or not they were tried.
class NgramGuesser {
 public:
  NgramGuesser();

  // The tokens that may come next: at most `most`, and only as many as will all be right with `least_chance`.
  // Each call's `tokens` start with those of the call before. The result lasts until the next call.
  std::span<const int32_t> guess(std::span<const int32_t> tokens, int64_t most, double least_chance);

 private:
  static constexpr int64_t kLongestMatch = 8;

  void learn(std::span<const int32_t> tokens);
  double& chance_after(int64_t match);

  std::array<double, kLongestMatch> chances_;  // by the length of the match, from 1
  // The last guess, in full.
  std::vector<int32_t> guessed_;
  int64_t position_ = 0;
  int64_t match_ = 0;
};

}  // namespace shoal
