// A model as a plan knows it: from its config alone.
#pragma once

#include "shoal/parallel/model_shard.h"

namespace shoal::plan {

struct ModelSpec {
  ModelConfig config;
  DType stored = DType::bf16;  // in its files
  std::optional<DType> quantized;
  bool has_tokenizer = true;
};

// Gives the base model's weights with no bytes behind them, and leaves adapters fresh. The model must outlive
// it.
WeightReader shape_reader(const Model& model, DType stored);

// The program's memory, with the model's tokenizer and the records that are kept of its parameters.
uint64_t program_bytes(const ModelSpec& spec, const Model& model);

}  // namespace shoal::plan
