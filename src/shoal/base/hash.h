// Checksums, and the stateless randomness that makes results independent of layout.
#pragma once

#include <cstdint>
#include <string_view>

namespace shoal {

// XXH3-64. Feed a stream by passing each piece's result as the next one's seed.
uint64_t checksum(std::string_view bytes, uint64_t seed = 0);

// 64 well-mixed bits that depend only on the key and the counter (SplitMix64).
// Nest calls to key on more: random_bits(random_bits(seed, step), element).
constexpr uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t z = key + (counter + 1) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
  return z ^ (z >> 31);
}

// Uniform in [0, 1).
constexpr double random_unit(uint64_t key, uint64_t counter) {
  return static_cast<double>(random_bits(key, counter) >> 11) * 0x1p-53;
}

}  // namespace shoal
