// Reverse-mode differentiation over the backend's operations.
#pragma once

#include <deque>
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

  bool is_recording() const { return mode_ == Mode::record && !is_rehearsing(); }
  // Whether the backward pass will want this value's gradient.
  bool tracks(const Var& var) const { return is_recording() && var.grad; }

  // A value from elsewhere, such as an earlier pipeline stage, whose gradient is to be collected.
  Var watch(Tensor value) const;

  // The result of an operation. If `tracked`, backward() calls `step` with its gradient, provided that any
  // has reached it. The step should capture only what it needs, since that is what training keeps in memory.
  Var record(Tensor value, bool tracked, std::function<void(Backend&, const Tensor& dy)> step);

  // Supplies a gradient for backward() to start from. Any number of values may be seeded.
  void seed(const Var& var, const Tensor& gradient) const;

  // While the tape records: backward() calls `action` when it has come back to this point.
  void on_backward(std::function<void()> action);

  // Runs the steps in reverse, freeing what each has kept as it goes.
  void backward() { backward_to(0); }

  // Runs `part`, and at once the steps that it recorded.
  void nested(const std::function<void()>& part);

  // ---- For running a part twice: first with nothing recorded, then nested in the backward pass.

  // With `products`, the second run is given the first one's costly results, and does not compute them.
  using Products = std::deque<Tensor>;
  void rehearse(Products* products, const std::function<void()>& part);
  void replay(Products* products, const std::function<void()>& part);
  bool is_rehearsing() const { return run_ == Run::rehearsal; }
  bool is_replaying() const { return run_ == Run::replay; }
  bool keeps_products() const { return products_ != nullptr; }

  // A costly operation calls the first, and if that is false computes its results and calls the second.
  bool recall(std::initializer_list<Tensor*> results);
  void remember(std::initializer_list<Tensor> results);

  // The results that `part` records or has remembered.
  std::vector<Tensor> collect(const std::function<void()>& part);

 private:
  enum class Run : uint8_t { only, rehearsal, replay };

  void backward_to(size_t entries);

  struct Entry {
    std::shared_ptr<Gradient> grad;  // null for an action
    std::function<void(Backend&, const Tensor&)> step;
  };

  Backend& backend_;
  Mode mode_;
  std::vector<Entry> entries_;
  Run run_ = Run::only;
  Products* products_ = nullptr;
  std::vector<Tensor>* collected_ = nullptr;
};

}  // namespace shoal
