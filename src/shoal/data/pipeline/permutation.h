// Seeded orders.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "shoal/base/hash.h"

namespace shoal {

// Fisher-Yates, written out because std::shuffle differs between standard libraries.
template <class Item>
void permute(std::vector<Item>& items, uint64_t seed) {
  for (size_t count = items.size(); count > 1; --count) {
    std::swap(items[count - 1], items[random_bits(seed, count) % count]);
  }
}

}  // namespace shoal
