// The training step: forward and backward over micro-batches, then one update.
#pragma once

#include <span>

#include "shoal/models/model.h"
#include "shoal/train/metrics.h"
#include "shoal/train/optimizer.h"

namespace shoal {

struct TrainerSettings {
  DType precision = DType::f32;
  int64_t micro_batch = 1;    // examples in each pass; changes the result by rounding only
  int64_t padded_tokens = 0;  // each pass is padded to at least this, so that all steps can be alike
  uint64_t seed = 0;
  double dropout = 0;
  double balance_coefficient = 0;
  double z_loss_coefficient = 0;
  double capacity_factor = 0;
  OptimizerSettings optimizer;
};

class Trainer {
 public:
  // The model's weights must be loaded.
  Trainer(Backend& backend, Model& model, const TrainerSettings& settings);

  // The loss is the mean over all the examples' targets, of which there must be at least one.
  // The record's `seconds` is left to the caller.
  StepRecord step(int64_t number, std::span<const Example> examples, double learning_rate);

  Optimizer& optimizer() { return optimizer_; }

 private:
  Backend& backend_;
  const Model& model_;
  TrainerSettings settings_;
  Optimizer optimizer_;
};

}  // namespace shoal
