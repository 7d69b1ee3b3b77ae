#include "shoal/tensor/host_matrix.h"

namespace shoal {

std::vector<float> float_values(const HostTensor& tensor) {
  std::vector<float> values(element_count(tensor.shape));
  convert_elements(tensor.bytes.data(), tensor.dtype, values.data(), DType::f32, values.size());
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
  const size_t size = matrix.shape[1] * size_of(matrix.dtype);
  return {matrix.dtype, {matrix.shape[1]}, matrix.bytes.substr(row * size, size), matrix.owner};
}

HostTensor transpose_of(const HostTensor& matrix) {
  const int64_t rows = matrix.shape[0];
  const int64_t columns = matrix.shape[1];
  const std::vector<float> values = float_values(matrix);
  std::vector<float> turned(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) turned[i % columns * rows + i / columns] = values[i];
  return tensor_of_floats({columns, rows}, std::move(turned));
}

HostTensor with_row_count(const HostTensor& matrix, int64_t rows) {
  const Shape shape = {rows, matrix.shape[1]};
  const auto bytes = std::make_shared<std::string>(byte_size_of(matrix.dtype, shape), '\0');
  matrix.bytes.copy(bytes->data(), bytes->size());
  return {matrix.dtype, shape, *bytes, bytes};
}

void overwrite_row(const HostTensor& matrix, int64_t row, const std::vector<float>& values) {
  convert_elements(values.data(), DType::f32, const_cast<char*>(row_of(matrix, row).bytes.data()),
                   matrix.dtype, values.size());
}

}  // namespace shoal
