// What a plan needs to know of the data.
#pragma once

#include <cstdint>
#include <vector>

namespace shoal::plan {

struct ExampleSizes {
  int64_t longest = 1;
  int64_t typical = 1;      // the mean
  double target_share = 1;  // of the tokens
  int64_t held = 0;         // examples that wait in memory to be shuffled
  int64_t shared = 0;  // of a typical example's tokens, those that it has in common with the others of a step
  // The length of each example in each step, if the run is short enough to have been read ahead.
  std::vector<std::vector<int32_t>> steps;

  // The most tokens that this many neighbouring examples have.
  int64_t largest_pass(int64_t examples) const;
};

}  // namespace shoal::plan
