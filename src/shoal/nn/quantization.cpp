#include "shoal/nn/quantization.h"

#include <algorithm>
#include <numeric>

#include "shoal/formats/safetensors.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

constexpr int64_t kQuantizedSlabElements = 4 << 20;

void quantize_into(Backend& backend, const HostTensor& values, bool transposed, const Tensor& y) {
  const int64_t rows = values.shape[0];
  const int64_t columns = values.shape[1];
  const size_t row_bytes = columns * size_of(values.dtype);
  const int64_t step = transposed ? rows : std::max<int64_t>(kQuantizedSlabElements / columns / 32, 1) * 32;
  for (int64_t first = 0; first < rows; first += step) {
    const int64_t count = std::min(step, rows - first);
    // A plan's weights have no bytes.
    const size_t start = std::min(first * row_bytes, values.bytes.size());
    const HostTensor slab{
        values.dtype, {count, columns}, values.bytes.substr(start, count * row_bytes), values.owner};
    backend.run(op::Quantize{backend.share(slab, DType::f32), transposed, y, first});
    release_pages(slab);
  }
}

DType quantized_type_of(const Parameter& parameter, DType dtype) {
  return parameter.role == Parameter::Role::table ? DType::int8 : dtype;
}

}  // namespace

Tensor quantize_weight(Backend& backend, const Parameter& parameter, const HostTensor& values, DType dtype) {
  Tensor y = backend.empty(quantized_type_of(parameter, dtype), values.shape);
  quantize_into(backend, values, parameter.role == Parameter::Role::transposed, y);
  return y;
}

HostTensor as_quantized(Backend& backend, const Parameter& parameter, const HostTensor& values,
                        std::optional<DType> dtype) {
  if (!dtype || parameter.role == Parameter::Role::exact) return values;
  const bool transposed = parameter.role == Parameter::Role::transposed;
  const int64_t outputs = values.shape[transposed ? 1 : 0];
  const int64_t inputs = values.shape[transposed ? 0 : 1];
  const Tensor table = backend.empty(quantized_type_of(parameter, *dtype), {outputs, inputs});
  quantize_into(backend, values, transposed, table);

  std::vector<int32_t> every_row(outputs);
  std::iota(every_row.begin(), every_row.end(), 0);
  const Tensor rows = backend.empty(DType::f32, table.shape());
  backend.run(op::TakeRows{table, backend.upload_ints(every_row), rows});
  return transposed ? transpose_of(backend.download(rows)) : backend.download(rows);
}

}  // namespace shoal
