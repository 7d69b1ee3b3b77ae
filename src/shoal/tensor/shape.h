// The sizes of a row-major tensor's dimensions.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "shoal/tensor/dtype.h"

namespace shoal {

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);

// A matrix of int8 or int4 is padded to multiples of 32 both ways, and has 16 bits of scale for every 32
// weights.
size_t byte_size_of(DType dtype, const Shape& shape);
// The same in a backend, where blocks have another layout than in files.
size_t held_size_of(DType dtype, const Shape& shape);

// "[576, 1536]"
std::string to_string(const Shape& shape);

}  // namespace shoal
