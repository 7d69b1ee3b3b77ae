// One forward pass: everything a layer needs besides its input and its parameters.
#pragma once

#include <map>
#include <string>

#include "shoal/nn/batch.h"
#include "shoal/nn/kv_cache.h"
#include "shoal/ops/experts.h"

namespace shoal {

struct Pass {
  Tape& tape;
  TokenBatch batch;
  DType precision = DType::f32;  // of activations; the residual stream is always f32

  // For training.
  float dropout = 0;
  ops::RouterTraining router;

  // For prefill and decoding.
  const KvCache* cache = nullptr;
  Tensor page_table;

  // Activations that the caller asks for by putting their names here: a block's path for its output, or a
  // router's for its logits. Gradients can then be supplied for them with Tape::seed.
  std::map<std::string, Var> taps;

  // Filled in by the layers.
  Tensor rotary_table;
  std::vector<Tensor> router_statistics;

  void offer(const std::string& name, const Var& activation) {
    if (const auto tap = taps.find(name); tap != taps.end()) tap->second = activation;
  }
};

}  // namespace shoal
