#include "shoal/tensor/backend.h"

#include "shoal/base/error.h"

namespace shoal {
namespace {

template <class T>
Tensor upload_vector(Backend& backend, const std::vector<T>& values, DType dtype, Shape shape) {
  const auto count = static_cast<int64_t>(values.size());
  if (shape.empty()) shape = {count};
  if (element_count(shape) != count) fail("upload: {} values do not fill {}", count, to_string(shape));
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()), count * sizeof(T));
  return backend.upload({dtype, std::move(shape), bytes}, dtype);
}

template <class T>
std::vector<T> download_vector(Backend& backend, const Tensor& tensor, DType dtype) {
  const HostTensor host = backend.download(tensor);
  std::vector<T> values(tensor.size());
  convert_elements(host.bytes.data(), host.dtype, values.data(), dtype, values.size());
  return values;
}

}  // namespace

Backend::Ticket Backend::start(const op::Operation& operation) {
  run(operation);
  return 0;
}

Tensor Backend::copy(const Tensor& tensor) {
  Tensor y = empty_like(tensor);
  run(op::Add{.a = tensor, .y = y});
  return y;
}

Tensor Backend::zeros(DType dtype, Shape shape) {
  Tensor y = empty(dtype, std::move(shape));
  run(op::Fill{.y = y});
  return y;
}

Tensor Backend::as_type(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor y = empty(dtype, tensor.shape());
  run(op::Add{.a = tensor, .y = y});
  return y;
}

Tensor Backend::upload_ints(const std::vector<int32_t>& values, Shape shape) {
  return upload_vector(*this, values, DType::i32, std::move(shape));
}

Tensor Backend::upload_floats(const std::vector<float>& values, Shape shape) {
  return upload_vector(*this, values, DType::f32, std::move(shape));
}

std::vector<int32_t> Backend::download_ints(const Tensor& tensor) {
  return download_vector<int32_t>(*this, tensor, DType::i32);
}

std::vector<float> Backend::download_floats(const Tensor& tensor) {
  return download_vector<float>(*this, tensor, DType::f32);
}

}  // namespace shoal
