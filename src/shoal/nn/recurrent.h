// Layers that keep a state of fixed size in place of keys and values. `model` does not split them.
#pragma once

#include "shoal/nn/layers.h"
#include "shoal/ops/recurrent.h"

namespace shoal::nn {

struct RecurrentConfig {
  int64_t channels = 0;  // of the convolution
  int64_t taps = 0;
  bool conv_bias = false;
  // Of the scan, if there is one.
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;

  int64_t keys() const { return key_heads * key_dim; }
  int64_t values() const { return heads * value_dim; }
};

// What lies between such a layer's projections: a causal convolution, and perhaps a scan. Constructing one
// declares the layer's state, the convolution's weights under `conv_name`, and a scan's A_log and dt_bias.
class Recurrence {
 public:
  Recurrence(const Scope& scope, const std::string& conv_name, const RecurrentConfig& config);

  Var convolve(Pass& pass, const Var& x) const;
  // softplus(x + dt_bias), f32 [T, heads]: how much time passes at each token.
  Var time_steps(Pass& pass, const Var& x) const;
  // `in.rates` are time steps, which are multiplied by exp(A_log).
  Var scan(Pass& pass, ops::ScanInputs in, bool corrects) const;

 private:
  op::CarriedState carried(const Pass& pass, int which) const;

  int64_t layer_;
  int64_t key_dim_;
  const Parameter* weight_;
  const Parameter* bias_ = nullptr;
  const Parameter* step_bias_ = nullptr;
  const Parameter* log_rates_ = nullptr;
};

// Mamba-2, with transformers' names. Its config's key heads are its groups.
Layer mamba2(const Scope& scope, int64_t width, RecurrentConfig config, bool bias, float epsilon);

}  // namespace shoal::nn
