// A model as a plan knows it: from its config alone.
#pragma once

#include "shoal/parallel/model_shard.h"

namespace shoal::plan {

struct ModelSpec {
  ModelConfig config;
  DType stored = DType::bf16;  // in its files
  std::optional<DType> quantized;
  bool has_tokenizer = true;
  // By parameter, where the files have several types; null if all are `stored`.
  std::shared_ptr<const std::map<std::string, DType>> types;
  double stored_bytes_each = 0;  // on average, of those

  // Of the files, and the least that a rank can hold frozen weights in.
  double stored_bytes() const;
  double least_frozen_bytes() const;
};

// Gives the base model's weights with no bytes behind them, and leaves adapters fresh. The model must outlive
// it.
WeightReader shape_reader(const Model& model, const ModelSpec& spec);

// With those layers alone, for the sizes of their weights and their cache.
ModelConfig stage_config(const ModelConfig& config, Range layers);

// What a stage sends on for each token, at most: the stream, and the values that layers share.
double token_bytes_between_stages(const Model& model);

// The program's memory, with the model's tokenizer and the records that are kept of its parameters.
uint64_t program_bytes(const ModelSpec& spec, const Model& model);

}  // namespace shoal::plan
