#include "shoal/backends/shape/shape_backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/pfr/core.hpp>

namespace shoal {
namespace {

// Fields are found by reflection, so that none can be left out of the record.
template <class T>
void describe(const T& value, std::string& line) {
  if constexpr (std::is_same_v<T, Tensor>) {
    line += value ? fmt::format(" {}{}", name_of(value.dtype()), to_string(value.shape())) : " -";
  } else if constexpr (std::is_same_v<T, Group>) {
    describe(value.size(), line);
  } else if constexpr (std::is_enum_v<T>) {
    describe(static_cast<int>(value), line);
  } else if constexpr (std::is_arithmetic_v<T>) {
    line += fmt::format(" {}", value);
  } else if constexpr (std::is_aggregate_v<T>) {
    boost::pfr::for_each_field(value, [&](const auto& field) { describe(field, line); });
  } else {
    line += " (";
    for (const auto& item : value) describe(item, line);
    line += " )";
  }
}

}  // namespace

struct ShapeBackend::Usage {
  size_t live = 0;
  size_t peak = 0;
};

class ShapeBackend::CountedBuffer final : public Buffer {
 public:
  CountedBuffer(std::shared_ptr<Usage> usage, size_t bytes) : usage_(std::move(usage)), bytes_(bytes) {
    usage_->live += bytes_;
    usage_->peak = std::max(usage_->peak, usage_->live);
  }
  ~CountedBuffer() override { usage_->live -= bytes_; }
  CountedBuffer(const CountedBuffer&) = delete;
  CountedBuffer& operator=(const CountedBuffer&) = delete;

 private:
  std::shared_ptr<Usage> usage_;
  size_t bytes_;
};

ShapeBackend::ShapeBackend() : usage_(std::make_shared<Usage>()) {}

Tensor ShapeBackend::empty(DType dtype, Shape shape) {
  auto buffer = std::make_shared<CountedBuffer>(usage_, byte_size_of(dtype, shape));
  return {dtype, std::move(shape), std::move(buffer)};
}

Tensor ShapeBackend::upload(const HostTensor& values, DType dtype) { return empty(dtype, values.shape); }

Tensor ShapeBackend::share(const HostTensor& values, DType dtype) {
  return empty(values.dtype == DType::bf16 ? DType::bf16 : dtype, values.shape);
}

HostTensor ShapeBackend::download(const Tensor& tensor) {
  const auto zeros = std::make_shared<std::string>(tensor.byte_size(), '\0');
  return {tensor.dtype(), tensor.shape(), *zeros, zeros};
}

void ShapeBackend::run(const op::Operation& operation) {
  std::visit([this](const auto& op) { describe(op, record_.emplace_back(op.kName)); }, operation);
}

size_t ShapeBackend::live_bytes() const { return usage_->live; }
size_t ShapeBackend::peak_bytes() const { return usage_->peak; }

}  // namespace shoal
