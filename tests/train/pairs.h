// Preference pairs, against a reference that is indifferent.
#pragma once

#include <vector>

#include "shoal/data/example.h"

namespace shoal::test {

constexpr double kPairBeta = 0.3;

// Makes a pair of each two examples.
inline std::vector<Example> paired(std::vector<Example> examples) {
  for (size_t i = 1; i < examples.size(); i += 2) examples[i].continues_group = true;
  return examples;
}

}  // namespace shoal::test
