// Position encoding and attention, the same in training, prefill and decoding.
#pragma once

#include "shoal/nn/parameters.h"
#include "shoal/nn/pass.h"

namespace shoal::nn {

struct RotaryConfig {
  std::vector<float> frequencies;  // one for each pair; a head's elements past those are not turned
  float scale = 1;
};

struct AttentionConfig {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  float scale = 1;
  int64_t window = 0;
  // Null for none. Layers that share one share the table that a pass makes from it.
  std::shared_ptr<const RotaryConfig> rotary;
  std::shared_ptr<const std::vector<float>> query_scales;  // by position; null for none
  std::optional<int64_t>
      lender;  // the earlier block whose keys and values it is given, and whose cache it reads
};

// What lies between an attention layer's projections. Constructing one declares its heads and its state.
class Attention {
 public:
  Attention(const Scope& scope, const AttentionConfig& config);

  // Over the pass's cache if it has one, otherwise over the batch's own segments.
  Var operator()(Pass& pass, Var q, Var k, const Var& v) const;

 private:
  Var rotated(Pass& pass, const Var& x) const;

  int64_t layer_;
  op::AttentionSpec spec_;
  std::shared_ptr<const RotaryConfig> rotary_;
  std::shared_ptr<const std::vector<float>> query_scales_;
};

}  // namespace shoal::nn
