// The weights that training starts from.
#pragma once

#include "shoal/api/model_source.h"
#include "shoal/models/model.h"

namespace shoal {

struct StartingWeights {
  NamedTensors base;               // parameters that are absent start fresh
  std::optional<Adapter> adapter;  // trains further under LoRA; otherwise it is merged into the base
  std::optional<LoraConfig> lora;  // under LoRA, the config to save with the adapter
  std::optional<DType> quantized;  // of a base under an adapter
  bool lean = false;               // see Placement
};

// `source` is the recipe's model, or the checkpoint that a run resumes from. Throws InputError if the weights
// do not fit the model, or the recipe's LoRA settings do not fit the source.
StartingWeights starting_weights(const Recipe& recipe, const Model& model, const ModelSource& source,
                                 bool is_resume, Reporter& reporter, const std::atomic<bool>* stop = nullptr);

void load_for_training(Backend& backend, Model& model, const StartingWeights& start, DType precision,
                       uint64_t seed);

}  // namespace shoal
