#include "shoal/tensor/host_matrix.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace shoal {
namespace {

// In squares, since a column of a large matrix would fill the cache.
template <size_t kSize>
void transpose_elements(const char* from, int64_t rows, int64_t columns, char* to) {
  constexpr int64_t kSide = 32;
  for (int64_t first = 0; first < rows; first += kSide) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < std::min(rows, first + kSide); ++row)
        std::memcpy(to + (column * rows + row) * kSize, from + (row * columns + column) * kSize, kSize);
    }
  }
}

HostTensor in_floats(const HostTensor& tensor) {
  return has_blocks(tensor.dtype) ? tensor.copied_as(DType::f32) : computed(tensor);
}

// The order is runs of this many consecutive entries, which start at multiples of it.
int64_t run_length(const std::vector<int64_t>& order) {
  auto length = std::ssize(order);
  for (int64_t i = 0; i < std::ssize(order); ++i) {
    if (i == 0 || order[i] != order[i - 1] + 1) length = std::gcd(length, std::gcd(i, order[i]));
  }
  return length;
}

}  // namespace

std::vector<float> float_values(const HostTensor& tensor) {
  std::vector<float> values(element_count(tensor.shape));
  convert_elements(computed(tensor).bytes.data(), tensor.dtype, values.data(), DType::f32, values.size());
  return values;
}

HostTensor tensor_of_floats(Shape shape, std::vector<float> values) {
  const auto owner = std::make_shared<std::vector<float>>(std::move(values));
  return {DType::f32,
          std::move(shape),
          {reinterpret_cast<const char*>(owner->data()), owner->size() * sizeof(float)},
          owner};
}

HostTensor row_of(const HostTensor& matrix, int64_t row) {
  HostTensor values = rows_of(matrix, row, 1);
  values.shape = {matrix.shape[1]};
  return values;
}

HostTensor part_of_rows(const HostTensor& whole, int64_t part, int64_t parts) {
  const int64_t rows = element_count(whole.shape) / parts / whole.shape.back();
  return rows_of(whole, part * rows, rows);
}

HostTensor transpose_of(const HostTensor& matrix) {
  const HostTensor values = in_floats(matrix);
  const auto bytes = std::make_shared<std::string>(values.bytes.size(), '\0');
  (size_of(values.dtype) == 4
       ? transpose_elements<4>
       : transpose_elements<2>)(values.bytes.data(), matrix.shape[0], matrix.shape[1], bytes->data());
  return {values.dtype, {matrix.shape[1], matrix.shape[0]}, *bytes, bytes};
}

HostTensor picked_rows(const HostTensor& tensor, const std::vector<int64_t>& order) {
  const HostTensor values = computed(tensor);
  const size_t size = values.bytes.size() / tensor.shape[0];
  const auto bytes = std::make_shared<std::string>();
  bytes->reserve(order.size() * size);
  for (const int64_t row : order) bytes->append(values.bytes.substr(row * size, size));
  Shape shape = tensor.shape;
  shape[0] = std::ssize(order);
  return {tensor.dtype, shape, *bytes, bytes};
}

DType type_cut_at(DType dtype, int64_t multiple) {
  if (multiple % block_size(dtype) == 0) return dtype;
  for (size_t index = 0; index < std::size(kBlockFormats); ++index) {
    const BlockFormat& half = kBlockFormats[index];
    if (half.gguf_type == -block_format(dtype).gguf_type && multiple % half.size == 0)
      return block_type(index);
  }
  return DType::f32;
}

HostTensor in_type_cut_at(const HostTensor& tensor, int64_t multiple) {
  const DType type = type_cut_at(tensor.dtype, multiple);
  HostTensor values = computed(tensor);
  if (type == tensor.dtype) return values;
  if (values.bytes.empty()) return {type, tensor.shape};
  if (!has_blocks(type)) return values.copied_as(type);
  const BlockFormat& whole = block_format(tensor.dtype);
  const BlockFormat& half = block_format(type);
  const auto bytes = std::make_shared<std::string>(byte_size_of(type, tensor.shape), '\0');
  BlockFields fields{};
  for (size_t block = 0; block < values.bytes.size() / whole.bytes; ++block) {
    read_block(whole, values.bytes.data() + block * whole.bytes, fields);
    write_block(half, fields, bytes->data() + 2 * block * half.bytes);
    std::copy_n(fields.levels + half.size, half.size, fields.levels);
    for (uint8_t* of_runs : {fields.scales, fields.minimums})
      std::copy_n(of_runs + run_scales(half), run_scales(half), of_runs);
    write_block(half, fields, bytes->data() + (2 * block + 1) * half.bytes);
  }
  return {type, tensor.shape, *bytes, bytes};
}

DType picked_type(DType dtype, const std::vector<int64_t>& order) {
  return type_cut_at(dtype, run_length(order));
}

HostTensor picked_columns(const HostTensor& matrix, const std::vector<int64_t>& order) {
  const int64_t length = run_length(order);
  const HostTensor values = in_type_cut_at(matrix, length);
  const size_t row_size = byte_size_of(values.dtype, {matrix.shape[1]});
  const size_t run_size = byte_size_of(values.dtype, {length});
  const auto bytes = std::make_shared<std::string>();
  for (size_t row = 0; row < values.bytes.size(); row += row_size) {
    for (size_t i = 0; i < order.size(); i += length)
      bytes->append(values.bytes.substr(row + order[i] / length * run_size, run_size));
  }
  return {values.dtype, {matrix.shape[0], std::ssize(order)}, *bytes, bytes};
}

DType joined_type(const std::vector<HostTensor>& parts) {
  const DType first = parts.front().dtype;
  return std::ranges::count(parts, first, &HostTensor::dtype) == std::ssize(parts) ? first : DType::f32;
}

HostTensor joined_rows(const std::vector<HostTensor>& parts) {
  const DType type = joined_type(parts);
  const auto bytes = std::make_shared<std::string>();
  Shape shape = parts.front().shape;
  shape[0] = 0;
  for (const HostTensor& part : parts) {
    bytes->append((part.dtype == type ? computed(part) : part.copied_as(type)).bytes);
    shape[0] += part.shape[0];
  }
  return {type, shape, *bytes, bytes};
}

HostTensor with_row_count(const HostTensor& matrix, int64_t rows) {
  const HostTensor values = in_floats(matrix);
  const Shape shape = {rows, matrix.shape[1]};
  const auto bytes = std::make_shared<std::string>(byte_size_of(values.dtype, shape), '\0');
  values.bytes.copy(bytes->data(), bytes->size());
  return {values.dtype, shape, *bytes, bytes};
}

void overwrite_row(const HostTensor& matrix, int64_t row, const std::vector<float>& values) {
  convert_elements(values.data(), DType::f32, const_cast<char*>(row_of(matrix, row).bytes.data()),
                   matrix.dtype, values.size());
}

}  // namespace shoal
