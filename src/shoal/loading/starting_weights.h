// The weights that training starts from.
#pragma once

#include "shoal/loading/job_weights.h"
#include "shoal/loading/model_source.h"
#include "shoal/nn/lora.h"

namespace shoal {

// For tokens whose rows start afresh, the tokens of whose rows they are the mean.
using RowStarts = std::map<int32_t, std::vector<int32_t>>;
HostTensor with_row_starts(const HostTensor& table, const RowStarts& starts);

struct StartingWeights {
  NamedTensors base;               // as stored; parameters that are absent start fresh
  std::optional<Adapter> adapter;  // trains further under LoRA; otherwise it is merged into the base
  std::optional<LoraConfig> lora;  // under LoRA, the config to save with the adapter
  std::optional<DType> quantized;  // of a base under an adapter
  bool lean = false;               // see Placement
  AdapterOutline outline;          // of what trains under LoRA
  RowStarts row_starts;            // for the embedding and the head, if every weight trains
  NamedTensors token_values;   // under LoRA, by parameter: what the tokens to be learnt change at the start
  NamedTensors frozen_tables;  // under LoRA, by PEFT's names: those that the adapter must bring
  NamedTensors carried;        // see carried_weights
  double lora_dropout = 0;

  // Whether gradients pass back through quantised weights.
  bool freezes_integers() const;
};

// Whether any is quantised in its file, as a GGUF file's are.
bool any_in_blocks(const NamedTensors& weights);

// `source` is the recipe's model, or the checkpoint that a run resumes from. Throws InputError if the weights
// do not fit the model, or the recipe's LoRA settings do not fit the source.
StartingWeights starting_weights(const Recipe& recipe, const Model& model, const ModelSource& source,
                                 bool is_resume, Reporter& reporter, const std::atomic<bool>* stop = nullptr);

// The base in the model's shapes.
NamedTensors fitted_base(const Model& model, const StartingWeights& start);

// A checkpoint's tensors take the place of the starting ones. The model must outlive them.
JobWeights training_weights(const Model& model, const StartingWeights& start,
                            const Checkpoint* checkpoint = nullptr);

}  // namespace shoal
