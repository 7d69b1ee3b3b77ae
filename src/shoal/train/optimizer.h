// AdamW over the trainable parameters that a rank holds, with moments in the type of each master weight.
#pragma once

#include "shoal/formats/safetensors.h"
#include "shoal/parallel/model_shard.h"

namespace shoal {

// What the names of a checkpoint's weights start with.
constexpr std::string_view kModelPrefix = "model/";

struct OptimizerSettings {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;      // of matrices; norms and biases do not decay
  double clip = 0;              // 0 is off
  uint64_t seed = 0;            // of the rounding of bf16 masters
  bool has_outer_step = false;  // see outer_step.h
};

// The whole tensors of a checkpoint of these parameters: "model/NAME", and the optimiser's own.
std::vector<TensorSpec> training_state_specs(const std::deque<Parameter>& trained, Placement placement,
                                             bool has_outer_step = false);

class Optimizer {
 public:
  Optimizer(ModelShard& shard, const OptimizerSettings& settings);

  // Uses the gradients and clears them. Returns the norm of all the ranks' before clipping (f32 [1]); if that
  // is not finite, nothing else has changed.
  Tensor step(const Tensor& learning_rate);

  // Takes the outer step together with the other replicas, after which all have the same weights.
  void merge(float strength);

  // The parts of training_state_specs that are this rank's to save, valid until the next step.
  NamedPieces state() const;
  // On a mesh along `pipeline` and `data`, all of this rank's stage.
  NamedPieces stage_state() const;
  // As state(), for one tensor; none if it is other ranks'.
  std::vector<TensorPiece> state(const std::string& name) const;
  // Takes back the optimiser's part of a state; the weights are the shard's to load.
  void restore(const WeightReader& saved);

 private:
  struct Outer {
    Tensor anchor, momentum;
  };

  // A slot's tensors, in the order of their names' prefixes.
  std::vector<Tensor> parts_of(size_t slot) const;
  NamedPieces state_where(bool has_count, const std::function<bool(const ParameterShard&)>& is_wanted) const;
  void merge_slots(size_t first, size_t end, float strength);

  ModelShard& shard_;
  std::vector<const ParameterShard*> shards_;  // one for each slot
  op::AdamW update_;
  std::vector<Outer> outer_;  // one for each slot, if there is an outer step
};

}  // namespace shoal
