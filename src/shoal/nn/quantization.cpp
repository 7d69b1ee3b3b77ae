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
  const int64_t step =
      transposed ? rows : std::max<int64_t>(kQuantizedSlabElements / values.shape[1] / 32, 1) * 32;
  for (int64_t first = 0; first < rows; first += step) {
    const HostTensor slab = rows_of(values, first, std::min(step, rows - first));
    backend.run(op::Quantize{backend.share(slab, DType::f32), transposed, y, first});
    release_pages(slab);
  }
}

}  // namespace

Tensor quantize_weight(Backend& backend, const Parameter& parameter, const HostTensor& values, DType dtype) {
  if (dtype == values.dtype) return backend.share(values, dtype);
  Tensor y = backend.empty(dtype, values.shape);
  quantize_into(backend, values, parameter.role == Parameter::Role::transposed, y);
  return y;
}

HostTensor rounded_on_host(Backend& backend, const HostTensor& values, DType dtype) {
  // Its padding is never written, and counts in its hash.
  const Tensor y =
      backend.share({dtype, values.shape, std::string(byte_size_of(dtype, values.shape), '\0')}, dtype);
  quantize_into(backend, values, false, y);
  return backend.download(y);
}

HostTensor as_quantized(Backend& backend, const Parameter& parameter, const HostTensor& values,
                        std::optional<DType> asked) {
  const std::optional<DType> dtype = quantized_type(parameter, values.dtype, {.quantized = asked});
  if (!dtype || dtype == values.dtype) return values;
  const bool transposed = parameter.role == Parameter::Role::transposed;
  const int64_t outputs = values.shape[transposed ? 1 : 0];
  const int64_t inputs = values.shape[transposed ? 0 : 1];
  const Tensor table = backend.empty(*dtype, {outputs, inputs});
  quantize_into(backend, values, transposed, table);

  std::vector<int32_t> every_row(outputs);
  std::iota(every_row.begin(), every_row.end(), 0);
  const Tensor rows = backend.empty(DType::f32, table.shape());
  backend.run(op::TakeRows{table, backend.upload_ints(every_row), rows});
  return transposed ? transpose_of(backend.download(rows)) : backend.download(rows);
}

}  // namespace shoal
