// DeepSeek's multi-head latent attention. All heads' keys and values are made from one latent vector for each
// token, and only that is cached, beside the one part of the keys that has rotary positions.
#pragma once

#include "shoal/nn/attention.h"

namespace shoal::nn {

struct LatentConfig {
  int64_t heads = 0;
  int64_t query_rank = 0;  // 0 if queries come straight from the input
  int64_t rank = 0;        // the latent's size
  int64_t plain_dim = 0;   // of a query or key: its first part, which has no positions
  int64_t rotary_dim = 0;
  int64_t value_dim = 0;
  float scale = 1;
  bool bias = false;
  std::shared_ptr<const RotaryConfig> rotary;
};

// With transformers' names.
Layer latent_attention(const Scope& scope, int64_t width, const LatentConfig& config);

}  // namespace shoal::nn
