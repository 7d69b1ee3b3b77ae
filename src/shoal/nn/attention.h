// Position encoding and attention, the same in training, prefill and decoding.
#pragma once

#include "shoal/nn/parameters.h"
#include "shoal/nn/pass.h"

namespace shoal::nn {

struct RotaryConfig {
  std::vector<float> frequencies;  // one for each pair; a head's elements past those are not turned
  float scale = 1;
  bool interleaved = false;  // see op::Rotary
  // Longrope's, for every token of a sequence that is longer than `short_length`.
  std::vector<float> long_frequencies;
  int64_t short_length = 0;
};

// Queries are multiplied by 1 + rate * log(1 + floor(position / period)).
struct QueryGrowth {
  double rate = 0;
  double period = 1;
};

struct AttentionConfig {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  float scale = 1;
  int64_t window = 0;
  // Null for none. Layers that share one share the table that a pass makes from it.
  std::shared_ptr<const RotaryConfig> rotary;
  std::shared_ptr<const QueryGrowth> growth;  // likewise
  // The earlier block whose keys and values it is given, and whose cache it reads.
  std::optional<int64_t> lender;
  float cap = 0;  // see op::AttentionSpec
  bool has_sinks = false;
};

void declare_rotary(const Scope& scope, const RotaryConfig* rotary);
Var rotated(Pass& pass, const RotaryConfig& rotary, const Var& x, int64_t head_dim);

// What lies between an attention layer's projections. Constructing one declares its heads and its state.
class Attention {
 public:
  Attention(const Scope& scope, const AttentionConfig& config);

  // Over the pass's cache if it has one, otherwise over the batch's own segments.
  Var operator()(Pass& pass, Var q, Var k, const Var& v) const;

 private:
  int64_t layer_;
  op::AttentionSpec spec_;
  std::shared_ptr<const RotaryConfig> rotary_;
  std::shared_ptr<const QueryGrowth> growth_;
  const Parameter* sinks_ = nullptr;
};

// In place of that, for a block that keeps nothing of a sequence.
void declare_stateless(const Scope& scope);

}  // namespace shoal::nn
