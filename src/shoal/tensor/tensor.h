// A handle to values that a backend holds. Code above the backend sees only type and shape.
#pragma once

#include <memory>
#include <utility>

#include "shoal/tensor/dtype.h"
#include "shoal/tensor/shape.h"

namespace shoal {

// Each backend derives its own storage from this. A buffer may outlive its backend.
class Buffer {
 public:
  virtual ~Buffer() = default;
};

// Dense and row-major. Copies share the buffer. A default-made tensor means "absent".
class Tensor {
 public:
  Tensor() = default;
  Tensor(DType dtype, Shape shape, std::shared_ptr<Buffer> buffer)
      : dtype_(dtype), shape_(std::move(shape)), buffer_(std::move(buffer)) {}

  explicit operator bool() const { return buffer_ != nullptr; }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t rows() const { return shape_.front(); }
  int64_t columns() const { return shape_.back(); }
  int64_t size() const { return element_count(shape_); }
  size_t byte_size() const { return byte_size_of(dtype_, shape_); }

  Buffer* buffer() const { return buffer_.get(); }
  // When no other handle shares the buffer, it can be updated in place unseen.
  bool is_sole_handle() const { return buffer_.use_count() == 1; }

 private:
  DType dtype_ = DType::f32;
  Shape shape_;
  std::shared_ptr<Buffer> buffer_;
};

}  // namespace shoal
