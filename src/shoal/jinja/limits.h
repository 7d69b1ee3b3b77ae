// Templates come from strangers, so their time, memory and stack are bounded.
#pragma once

#include <cstddef>
#include <cstdint>

#include "shoal/base/error.h"

namespace shoal::jinja {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr size_t kMaxTextBytes = size_t{16} << 20;  // of the output, and of any string
constexpr size_t kMaxItems = size_t{1} << 20;
constexpr int kMaxNesting = 64;  // of brackets and tags in the source
constexpr int kMaxDepth = 256;   // of the syntax tree, of evaluation and of values
constexpr int64_t kMaxSteps = 10'000'000;
constexpr size_t kBytesPerStep = 64;

// A step is one node evaluated, one item handled, or kBytesPerStep bytes of text.
class Budget {
 public:
  explicit Budget(int64_t steps) : limit_(steps) {}

  void spend(size_t steps) {
    spent_ += static_cast<int64_t>(steps);
    if (spent_ > limit_) fail_input("rendering takes more than {} steps", limit_);
  }

 private:
  int64_t limit_;
  int64_t spent_ = 0;
};

}  // namespace shoal::jinja
