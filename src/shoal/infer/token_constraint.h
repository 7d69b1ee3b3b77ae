// Limits which tokens one request may generate, for instance to those that keep its JSON valid.
#pragma once

#include <cstdint>
#include <span>

namespace shoal {

// It holds the state of one answer, so each request needs its own. Only the scheduler's thread calls it.
// An exception from either call ends that request alone, with the message as its error.
class TokenConstraint {
 public:
  virtual ~TokenConstraint() = default;

  // Sets bit id % 32 of mask[id / 32] for each token that may come next, the stop tokens among them where
  // the answer may end. The mask arrives zeroed, and covers the model's vocabulary, which may be larger or
  // smaller than the tokenizer's. Allowing nothing is an error of the request.
  virtual void allow(std::span<uint32_t> mask) = 0;

  // As allow() would after these tokens, which it does not keep. False if it cannot say; an exception here
  // means the same.
  virtual bool allow_after(std::span<const int32_t> /*guessed*/, std::span<uint32_t> /*mask*/) {
    return false;
  }

  // Is told each token chosen, but for the stop token that ends the answer.
  virtual void accept(int32_t token) = 0;
};

}  // namespace shoal
