#include "shoal/ops/tape.h"

#include "shoal/base/error.h"

namespace shoal {

op::Grad Gradient::destination(Backend& backend) {
  if (!sum_) {
    sum_ = backend.empty(dtype_, shape_);
    return {sum_, false};
  }
  if (!in_place_ && !sum_.is_sole_handle()) sum_ = backend.copy(sum_);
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
  if (collected_ != nullptr) collected_->push_back(value);
  Var result = watch(std::move(value));
  entries_.push_back({result.grad, std::move(step)});
  return result;
}

void Tape::seed(const Var& var, const Tensor& gradient) const {
  if (tracks(var)) var.grad->add(backend_, gradient);
}

void Tape::on_backward(std::function<void()> action) {
  if (is_recording()) entries_.push_back({nullptr, [action = std::move(action)](auto&&...) { action(); }});
}

void Tape::backward_to(size_t entries) {
  while (entries_.size() > entries) {
    const Entry entry = std::move(entries_.back());
    entries_.pop_back();
    if (!entry.grad) {
      entry.step(backend_, {});
    } else if (entry.grad->sum()) {
      entry.step(backend_, entry.grad->sum());
    }
  }
}

void Tape::nested(const std::function<void()>& part) {
  const size_t before = entries_.size();
  part();
  backward_to(before);
}

void Tape::rehearse(Products* products, const std::function<void()>& part) {
  run_ = Run::rehearsal;
  products_ = products;
  part();
  run_ = Run::only;
  products_ = nullptr;
}

void Tape::replay(Products* products, const std::function<void()>& part) {
  run_ = Run::replay;
  products_ = products;
  nested(part);
  run_ = Run::only;
  products_ = nullptr;
}

bool Tape::recall(std::initializer_list<Tensor*> results) {
  if (!is_replaying() || !keeps_products()) return false;
  for (Tensor* result : results) {
    *result = std::move(products_->front());
    products_->pop_front();
  }
  return true;
}

void Tape::remember(std::initializer_list<Tensor> results) {
  if (keeps_products()) products_->insert(products_->end(), results);
  if (collected_ != nullptr && (keeps_products() || is_recording()))
    collected_->insert(collected_->end(), results);
}

std::vector<Tensor> Tape::collect(const std::function<void()>& part) {
  std::vector<Tensor> results;
  collected_ = &results;
  part();
  collected_ = nullptr;
  return results;
}

}  // namespace shoal
