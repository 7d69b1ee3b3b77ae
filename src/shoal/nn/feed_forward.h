// Gated feed-forward layers: one for all tokens, or a mixture of experts.
#pragma once

#include "shoal/nn/layers.h"

namespace shoal::nn {

struct GatedConfig {
  // Without a name for `up`, the gate's layer is fused: the second half of its outputs is up's.
  std::string gate_name, up_name, down_name;
  int64_t width = 0;
  int64_t inner = 0;
  op::Nonlinearity function = op::Nonlinearity::silu;
  bool bias = false;
  bool is_split = true;  // by `model`
  bool is_gated = true;  // otherwise there is no `up`
  op::ClampedGate clamp;
};

// down(f(gate(x)) * up(x)), for one network or for several that each take a run of the rows.
class GatedFeedForward {
 public:
  // Experts are numbered below the scope.
  GatedFeedForward(const Scope& scope, const GatedConfig& config, int64_t experts = 0);

  Var operator()(Pass& pass, const Var& x) const {
    return grouped(pass, x, {.adapters = pass.batch.adapters}, {0, 1});
  }

 private:
  friend class MixtureOfExperts;

  Var grouped(Pass& pass, const Var& x, const ops::RowAssignment& rows, Range networks) const;

  std::vector<Linear> gate_, up_, down_;
  op::Nonlinearity function_;
  op::ClampedGate clamp_;
  bool is_gated_;
};

struct MixtureConfig {
  std::string router_name, experts_name;
  int64_t experts = 0;
  int64_t top_k = 0;
  bool renormalize = false;
  GatedConfig expert;
  // Experts are weighed by the sigmoids of their logits, which `renormalize` must then be set for, and chosen
  // by those plus any bias. That is a buffer, which no gradient reaches.
  bool is_sigmoid = false;
  std::string bias_name;
  op::Preference groups;
  float scale = 1;                 // of the result
  std::string expert_scales_name;  // a weight with a factor for each expert, if there is one
  bool router_bias = false;
  int64_t router_width = 0;  // if it is not the experts'
};

class MixtureOfExperts {
 public:
  MixtureOfExperts(const Scope& scope, const MixtureConfig& config);

  Var operator()(Pass& pass, const Var& x) const { return routed_by(pass, x, x); }
  Var routed_by(Pass& pass, const Var& x, const Var& router_input) const;

 private:
  ops::Routed route(Pass& pass, Var logits) const;

  Linear router_;
  GatedFeedForward experts_;
  const Parameter* bias_;
  const Parameter* expert_scales_;
  MixtureConfig config_;
};

}  // namespace shoal::nn
