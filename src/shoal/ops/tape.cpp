#include "shoal/ops/tape.h"

#include "shoal/base/error.h"

namespace shoal {

op::Grad Gradient::destination(Backend& backend) {
  if (!sum_) {
    sum_ = backend.empty(dtype_, shape_);
    return {sum_, false};
  }
  if (!in_place_ && !sum_.is_sole_handle()) {
    Tensor copy = backend.empty_like(sum_);
    backend.run(op::Add{.a = sum_, .y = copy});
    sum_ = std::move(copy);
  }
  return {sum_, true};
}

void Gradient::add(Backend& backend, const Tensor& share) {
  if (share.shape() != shape_) {
    fail("a gradient of shape {} was given for a value of shape {}", to_string(share.shape()),
         to_string(shape_));
  }
  if (!sum_) {
    sum_ = backend.as_type(share, dtype_);
    return;
  }
  Tensor total = in_place_ || sum_.is_sole_handle() ? sum_ : backend.empty_like(sum_);
  backend.run(op::Add{sum_, share, total});
  sum_ = std::move(total);
}

Var Tape::watch(Tensor value) const {
  auto grad = is_recording() ? std::make_shared<Gradient>(value.dtype(), value.shape()) : nullptr;
  return {std::move(value), std::move(grad)};
}

Var Tape::record(Tensor value, bool tracked, std::function<void(Backend&, const Tensor&)> step) {
  if (!tracked) return {std::move(value)};
  Var result = watch(std::move(value));
  entries_.push_back({result.grad, std::move(step)});
  return result;
}

void Tape::seed(const Var& var, const Tensor& gradient) const {
  if (tracks(var)) var.grad->add(backend_, gradient);
}

void Tape::backward() {
  for (; !entries_.empty(); entries_.pop_back()) {
    const Entry& entry = entries_.back();
    if (entry.grad->sum()) entry.step(backend_, entry.grad->sum());
  }
}

}  // namespace shoal
