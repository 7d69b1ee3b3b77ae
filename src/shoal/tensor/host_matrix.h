// Small jobs on matrices in host memory, for loading and saving weights.
#pragma once

#include <vector>

#include "shoal/tensor/host_tensor.h"

namespace shoal {

std::vector<float> float_values(const HostTensor& tensor);
HostTensor tensor_of_floats(Shape shape, std::vector<float> values);

// One row, where it lies.
HostTensor row_of(const HostTensor& matrix, int64_t row);

// One of `parts` equal runs of the rows of a matrix, or of a stack of them.
HostTensor part_of_rows(const HostTensor& whole, int64_t part, int64_t parts);

// In its own type, or from blocks in f32.
HostTensor transpose_of(const HostTensor& matrix);

// Entry i along the first dimension is that tensor's entry order[i].
HostTensor picked_rows(const HostTensor& tensor, const std::vector<int64_t>& order);
// The same along a matrix's columns. Blocks move whole, in the type_cut_at the order's runs.
HostTensor picked_columns(const HostTensor& matrix, const std::vector<int64_t>& order);
DType picked_type(DType dtype, const std::vector<int64_t>& order);
// The narrowest type that holds the same values exactly, and whose rows can be cut at every `multiple`
// elements.
DType type_cut_at(DType dtype, int64_t multiple);
HostTensor in_type_cut_at(const HostTensor& tensor, int64_t multiple);
// One after the other along the first dimension: in their type if they share one, or else in f32.
HostTensor joined_rows(const std::vector<HostTensor>& parts);
DType joined_type(const std::vector<HostTensor>& parts);

// A copy with that many rows: cut short, or continued with zeros. Blocks become f32.
HostTensor with_row_count(const HostTensor& matrix, int64_t rows);
// Changes a matrix that with_row_count made, before it is shared.
void overwrite_row(const HostTensor& matrix, int64_t row, const std::vector<float>& values);

}  // namespace shoal
