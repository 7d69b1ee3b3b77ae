// AdamW over a model's trainable parameters, with moments in the type of each master weight.
#pragma once

#include "shoal/nn/parameters.h"

namespace shoal {

// What the names of a checkpoint's weights start with.
constexpr std::string_view kModelPrefix = "model/";

struct OptimizerSettings {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;  // of matrices; norms and biases do not decay
  double clip = 0;          // 0 is off
  uint64_t seed = 0;        // of the rounding of bf16 masters
};

class Optimizer {
 public:
  Optimizer(Backend& backend, ParameterSet& parameters, const OptimizerSettings& settings);

  // Uses the gradients and clears them. Returns their norm before clipping (f32 [1]); if that is not
  // finite, nothing else has changed.
  Tensor step(const Tensor& learning_rate);

  // The trained weights ("model/NAME") and the optimiser's own state, valid until the next step.
  NamedTensors state() const;
  // Takes back the optimiser's part of a state(); the weights are the model's to load.
  // Throws InputError, listing the differences, unless the names, shapes and types all agree.
  void restore(const NamedTensors& saved);

 private:
  Backend& backend_;
  std::vector<std::string> names_;
  op::AdamW update_;
};

}  // namespace shoal
