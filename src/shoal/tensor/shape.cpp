#include "shoal/tensor/shape.h"

#include <fmt/format.h>

namespace shoal {

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

size_t byte_size_of(DType dtype, const Shape& shape) {
  if (has_blocks(dtype)) return element_count(shape) / block_size(dtype) * block_format(dtype).bytes;
  if (!is_quantized(dtype)) return element_count(shape) * size_of(dtype);
  const int64_t groups = (shape[0] + 31) / 32 * ((shape[1] + 31) / 32) * 32;
  return groups * (dtype == DType::int8 ? 34 : 18);
}

size_t held_size_of(DType dtype, const Shape& shape) {
  if (!has_blocks(dtype)) return byte_size_of(dtype, shape);
  const BlockFormat& format = block_format(dtype);
  return (shape[0] + 31) / 32 * 32 * (shape[1] / format.size) *
         (format.size * format.bits / 8 + header_bytes(format));
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace shoal
