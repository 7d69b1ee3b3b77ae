// How many examples training holds in memory to shuffle them.
#pragma once

#include <algorithm>
#include <cstdint>

namespace shoal {

// A block is full once its examples' loads add up to its capacity. Saved positions depend on both.
class BlockSize {
 public:
  static constexpr int64_t kUsualExamples = 10'000;

  static BlockSize of_examples(int64_t count) { return {count, false}; }
  // As many as usual, or fewer if they are long.
  static BlockSize of_tokens() { return {kUsualExamples * kLeastTokens, true}; }

  int64_t capacity() const { return capacity_; }
  int64_t load_of(int64_t tokens) const { return counts_tokens_ ? std::max(tokens, kLeastTokens) : 1; }

 private:
  static constexpr int64_t kLeastTokens = 400;

  BlockSize(int64_t capacity, bool counts_tokens) : capacity_(capacity), counts_tokens_(counts_tokens) {}

  int64_t capacity_;
  bool counts_tokens_;
};

}  // namespace shoal
