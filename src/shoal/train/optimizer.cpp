#include "shoal/train/optimizer.h"

#include "shoal/base/error.h"
#include "shoal/base/hash.h"
#include "shoal/train/checkpoint.h"

namespace shoal {
namespace {

constexpr const char* kMeanPrefix = "optimizer/mean/";
constexpr const char* kVariancePrefix = "optimizer/variance/";
constexpr const char* kUpdatesName = "optimizer/updates";

}  // namespace

Optimizer::Optimizer(Backend& backend, ParameterSet& parameters, const OptimizerSettings& settings)
    : backend_(backend),
      update_{.beta1 = settings.beta1,
              .beta2 = settings.beta2,
              .epsilon = static_cast<float>(settings.epsilon),
              .clip = static_cast<float>(settings.clip),
              .updates = backend.upload_ints({0})} {
  for (const Parameter* parameter : parameters.trainable()) {
    names_.push_back(parameter->name);
    update_.slots.push_back(
        {.master = parameter->master,
         .grad = parameter->var.accumulator(),
         .mean = backend.zeros(parameter->master.dtype(), parameter->shape),
         .variance = backend.zeros(parameter->master.dtype(), parameter->shape),
         .rounded =
             parameter->var.value.dtype() == parameter->master.dtype() ? Tensor{} : parameter->var.value,
         .weight_decay = parameter->shape.size() > 1 ? static_cast<float>(settings.weight_decay) : 0,
         .noise = {.key = checksum(parameter->name, ~settings.seed)}});
  }
}

Tensor Optimizer::step(const Tensor& learning_rate) {
  op::GradNorm measure{.norm = backend_.empty(DType::f32, {1})};
  for (const op::AdamWSlot& slot : update_.slots) measure.grads.push_back(slot.grad);
  backend_.run(measure);
  update_.learning_rate = learning_rate;
  update_.grad_norm = measure.norm;
  backend_.run(update_);
  return measure.norm;
}

NamedTensors Optimizer::state() const {
  NamedTensors tensors = {{kUpdatesName, backend_.download(update_.updates)}};
  for (size_t i = 0; i < names_.size(); ++i) {
    tensors[std::string(kModelPrefix) + names_[i]] = backend_.download(update_.slots[i].master);
    tensors[kMeanPrefix + names_[i]] = backend_.download(update_.slots[i].mean);
    tensors[kVariancePrefix + names_[i]] = backend_.download(update_.slots[i].variance);
  }
  return tensors;
}

void Optimizer::restore(const NamedTensors& saved) {
  const std::string differences = tensor_differences(specs_of(state()), saved);
  if (!differences.empty()) fail_input("the checkpoint does not fit this run:\n{}", differences);
  const auto load = [&](const std::string& name, Tensor& tensor) {
    const HostTensor& values = saved.at(name);
    tensor = {};  // freed first, so that its memory is used again
    tensor = backend_.upload(values, values.dtype);
    release_pages(values);
  };
  load(kUpdatesName, update_.updates);
  for (size_t i = 0; i < names_.size(); ++i) {
    load(kMeanPrefix + names_[i], update_.slots[i].mean);
    load(kVariancePrefix + names_[i], update_.slots[i].variance);
  }
}

}  // namespace shoal
