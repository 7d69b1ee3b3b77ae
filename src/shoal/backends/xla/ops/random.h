// The randomness of base/hash.h, bit for bit, so that a run does not depend on its backend.
#pragma once

#include "shoal/backends/xla/hlo/arrays.h"

namespace shoal::xla {

// Both are u64.
inline Value mixed_bits(Value key, Value counter) {
  Builder& builder = key.builder();
  Value z = key + (counter + 1) * bits64(builder, 0x9e3779b97f4a7c15ULL);
  z = (z ^ (z >> 30)) * bits64(builder, 0xbf58476d1ce4e5b9ULL);
  z = (z ^ (z >> 27)) * bits64(builder, 0x94d049bb133111ebULL);
  return z ^ (z >> 31);
}

// Each element's row-major index, in a form that every device can compute for its own piece.
inline Value element_indices(Builder& builder, const Shape& dims, Type type) {
  Value index = full(builder, type, dims, 0);
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis)
    index = index * dims[axis] + iota(builder, dims, axis, type);
  return index;
}

}  // namespace shoal::xla
