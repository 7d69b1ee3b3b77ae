// A second model on a rank, which never trains: an objective's reference, or a teacher.
#pragma once

#include "shoal/nn/lora.h"
#include "shoal/parallel/model_shard.h"

namespace shoal {

// What every rank must know of it, besides its config.
struct FrozenOutline {
  AdapterOutline adapter;  // may be empty
  std::optional<DType> quantized;
  bool shares_base = false;  // it has the very weights that are frozen under the adapter that trains
};

// On the ranks of a settled layout of `trained`, with each stage's share of the layers. Throws InputError if
// the model cannot be split so.
Layout frozen_layout(const Layout& layout, const ModelConfig& trained, const ModelConfig& frozen);

class FrozenShard {
 public:
  // Loads this rank's part. `trained` must be loaded, and outlive it.
  FrozenShard(const ModelShard& trained, ModelConfig config, const FrozenOutline& outline,
              const WeightReader& reader, DType precision, uint64_t seed = 0);

  Model& model() { return model_; }
  ModelShard& shard() { return shard_; }

 private:
  Model& with_adapter(const AdapterOutline& adapter);

  Model model_;
  ModelShard shard_;
};

// What a model's predictions are measured against: the targets, unless there is a teacher.
struct Standard {
  ModelShard* teacher = nullptr;  // with the model's vocabulary
  bool is_reversed = false;       // KL(student, teacher)
  float temperature = 1;
};

// The loss of one pass. Every rank makes it just before the pass's own forward, which is when a teacher runs,
// so that only its last stream is held beside the student's activations.
class PassLoss {
 public:
  PassLoss(const Standard& standard, ModelShard& student, Pass& pass);

  // As ModelShard::loss.
  ops::TokenScores operator()(const Var& stream, const Tensor& token_weights = {}, bool is_last_pass = false);

 private:
  ModelShard* teacher_;
  ModelShard& student_;
  Pass& pass_;
  Tape tape_;
  Pass teachers_pass_;
  std::optional<Var> teachers_stream_;
};

}  // namespace shoal
