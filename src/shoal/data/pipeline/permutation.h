// Seeded orders.
#pragma once

#include <bit>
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

// The item at place `index` in a seeded order of `count` items, in no memory: a Feistel network over the next
// power of four, applied until it gives a number in range.
constexpr uint64_t permuted_index(uint64_t index, uint64_t count, uint64_t seed) {
  constexpr uint64_t kRounds = 8;
  const uint64_t half = (std::bit_width(count) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    uint64_t left = index >> half;
    uint64_t right = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round)
      left = std::exchange(right, left ^ (random_bits(random_bits(seed, round), right) & mask));
    index = (left << half) | right;
  } while (index >= count);
  return index;
}

}  // namespace shoal
