// Made-up examples for the tiny models.
#pragma once

#include "shoal/base/hash.h"
#include "shoal/data/example.h"

namespace shoal::test {

// A row of segments with these lengths, whose first `unlabelled` tokens have no target.
inline Example example_of(uint64_t seed, std::initializer_list<int32_t> lengths, size_t unlabelled = 0) {
  Example example;
  for (const int32_t length : lengths) {
    for (int32_t position = 0; position < length; ++position) {
      const size_t index = example.inputs.size();
      example.inputs.push_back(static_cast<int32_t>(random_bits(seed, index) % 261));
      example.targets.push_back(index < unlabelled ? kNoTarget
                                                   : static_cast<int32_t>(random_bits(~seed, index) % 261));
      example.positions.push_back(position);
    }
  }
  return example;
}

}  // namespace shoal::test
