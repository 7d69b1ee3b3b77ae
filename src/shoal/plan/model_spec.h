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

// Of the matrices alone, so a little under the count of parameters.
struct WeightCounts {
  int64_t all = 0;
  int64_t experts = 0;
  int64_t active = 0;  // that a token is multiplied by
};

WeightCounts weight_counts(const ModelConfig& config);

// Gives the base model's weights with no bytes behind them, and leaves adapters fresh. The model must outlive
// it.
WeightReader shape_reader(const Model& model, DType stored);

// The program's memory, with the model's tokenizer and the records that are kept of its parameters.
uint64_t program_bytes(const ModelSpec& paper, const Model& model);

}  // namespace shoal::plan
