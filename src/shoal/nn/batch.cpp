#include "shoal/nn/batch.h"

#include <algorithm>

namespace shoal {

TokenBatch upload_examples(Backend& backend, std::span<const Example> examples, int64_t padded_tokens,
                           std::optional<Range> own) {
  const size_t size = std::max(count_tokens(examples), padded_tokens);
  std::vector<int32_t> tokens(size);
  std::vector<int32_t> positions(size);
  std::vector<int32_t> segments(size);
  std::vector<int32_t> example_ids(size);
  std::vector<int32_t> targets(size, kNoTarget);
  size_t row = 0;
  int32_t segment = 0;
  int32_t example_id = 0;
  for (const Example& example : examples) {
    ++example_id;
    for (size_t i = 0; i < example.inputs.size(); ++i, ++row) {
      if (i == 0 || example.positions[i] == 0) ++segment;
      tokens[row] = example.inputs[i];
      positions[row] = example.positions[i];
      segments[row] = segment;
      example_ids[row] = example_id;
      targets[row] = example.targets[i];
    }
  }
  const auto upload_own = [&](const std::vector<int32_t>& all) {
    return backend.upload_ints(own ? std::vector(all.begin() + own->first, all.begin() + own->end()) : all);
  };
  return {upload_own(tokens), upload_own(positions), backend.upload_ints(segments),
          backend.upload_ints(example_ids), upload_own(targets)};
}

int64_t count_tokens(std::span<const Example> examples) {
  int64_t count = 0;
  for (const Example& example : examples) count += std::ssize(example.inputs);
  return count;
}

int64_t count_targets(std::span<const Example> examples) {
  int64_t count = 0;
  for (const Example& example : examples) {
    count +=
        std::ssize(example.targets) - std::count(example.targets.begin(), example.targets.end(), kNoTarget);
  }
  return count;
}

}  // namespace shoal
