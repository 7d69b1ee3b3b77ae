// Small jobs on matrices in host memory, for loading and saving weights.
#pragma once

#include <vector>

#include "shoal/tensor/host_tensor.h"

namespace shoal {

std::vector<float> float_values(const HostTensor& tensor);
HostTensor tensor_of_floats(Shape shape, std::vector<float> values);

// One row, where it lies.
HostTensor row_of(const HostTensor& matrix, int64_t row);

// In f32.
HostTensor transpose_of(const HostTensor& matrix);

// A copy with that many rows: cut short, or continued with zeros.
HostTensor with_row_count(const HostTensor& matrix, int64_t rows);
// Changes a matrix that with_row_count made, before it is shared.
void overwrite_row(const HostTensor& matrix, int64_t row, const std::vector<float>& values);

}  // namespace shoal
