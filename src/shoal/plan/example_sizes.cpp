#include "shoal/plan/example_sizes.h"

#include <algorithm>

namespace shoal::plan {

int64_t ExampleSizes::largest_pass(int64_t examples) const {
  if (steps.empty()) return examples * longest;
  int64_t most = 1;
  for (const std::vector<int32_t>& lengths : steps) {
    int64_t tokens = 0;
    for (int64_t i = 0; i < std::ssize(lengths); ++i) {
      tokens += lengths[i] - (i >= examples ? lengths[i - examples] : 0);
      most = std::max(most, tokens);
    }
  }
  return most;
}

}  // namespace shoal::plan
