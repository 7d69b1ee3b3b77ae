// Reverse-mode differentiation over the backend's operations.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "shoal/tensor/backend.h"

namespace shoal {

// The sum of the gradients that have reached one value.
class Gradient {
 public:
  // An activation's: empty until something is added.
  Gradient(DType dtype, Shape shape) : dtype_(dtype), shape_(std::move(shape)) {}
  // A parameter's: always added to, in place.
  explicit Gradient(Tensor accumulator)
      : dtype_(accumulator.dtype()),
        shape_(accumulator.shape()),
        sum_(std::move(accumulator)),
        in_place_(true) {}

  const Tensor& sum() const { return sum_; }

  // Where an operation should write or add its share.
  op::Grad destination(Backend& backend);
  // Never changes `share`, which may also belong to other gradients.
  void add(Backend& backend, const Tensor& share);

 private:
  DType dtype_;
  Shape shape_;
  Tensor sum_;
  bool in_place_ = false;
};

// A value, and its gradient if one is wanted.
struct Var {
  Tensor value;
  std::shared_ptr<Gradient> grad;

  // A parameter's accumulator; absent if it is frozen.
  Tensor accumulator() const { return grad ? grad->sum() : Tensor{}; }
};

class Tape {
 public:
  enum class Mode : uint8_t { record, forward_only };

  Tape(Backend& backend, Mode mode) : backend_(backend), mode_(mode) {}

  Backend& backend() const { return backend_; }

  bool is_recording() const { return mode_ == Mode::record; }
  // Whether the backward pass will want this value's gradient.
  bool tracks(const Var& var) const { return is_recording() && var.grad; }

  // A value from elsewhere, such as an earlier pipeline stage, whose gradient is to be collected.
  Var watch(Tensor value) const;

  // The result of an operation. If `tracked`, backward() calls `step` with its gradient, provided that any
  // has reached it. The step should capture only what it needs, since that is what training keeps in memory.
  Var record(Tensor value, bool tracked, std::function<void(Backend&, const Tensor& dy)> step);

  // Supplies a gradient for backward() to start from. Any number of values may be seeded.
  void seed(const Var& var, const Tensor& gradient) const;

  // Runs the steps in reverse, freeing what each has kept as it goes.
  void backward();

 private:
  struct Entry {
    std::shared_ptr<Gradient> grad;
    std::function<void(Backend&, const Tensor&)> step;
  };

  Backend& backend_;
  Mode mode_;
  std::vector<Entry> entries_;
};

}  // namespace shoal
