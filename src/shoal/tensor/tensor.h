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
      : dtype_(dtype), shared_(std::make_shared<Shared>(Shared{std::move(shape), std::move(buffer)})) {}

  explicit operator bool() const { return buffer() != nullptr; }

  DType dtype() const { return dtype_; }
  const Shape& shape() const {
    static const Shape kNoShape;
    return shared_ ? shared_->shape : kNoShape;
  }
  int64_t rows() const { return shared_->shape.front(); }
  int64_t columns() const { return shared_->shape.back(); }
  int64_t size() const { return element_count(shape()); }
  size_t byte_size() const { return held_size_of(dtype_, shape()); }

  Buffer* buffer() const { return shared_ ? shared_->buffer.get() : nullptr; }
  // When no other handle shares the buffer, it can be updated in place unseen.
  bool is_sole_handle() const { return shared_.use_count() == 1 && shared_->buffer.use_count() == 1; }

 private:
  // A step of decoding copies thousands of handles, so a copy must not allocate.
  struct Shared {
    Shape shape;
    std::shared_ptr<Buffer> buffer;
  };

  DType dtype_ = DType::f32;
  std::shared_ptr<const Shared> shared_;
};

}  // namespace shoal
