// The sizes of a row-major tensor's dimensions.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shoal {

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);

// "[576, 1536]"
std::string to_string(const Shape& shape);

}  // namespace shoal
