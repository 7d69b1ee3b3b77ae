// Gated feed-forward layers: one for all tokens, or a mixture of experts.
#pragma once

#include "shoal/nn/layers.h"

namespace shoal::nn {

struct GatedConfig {
  int64_t width = 0;
  int64_t inner = 0;
  op::Nonlinearity function = op::Nonlinearity::silu;
  bool bias = false;
  std::string gate_name = "gate_proj";
  std::string up_name = "up_proj";
  std::string down_name = "down_proj";
};

// down(f(gate(x)) * up(x)), for one network or for several that each take a run of the rows.
class GatedFeedForward {
 public:
  GatedFeedForward(const std::vector<Scope>& scopes, const GatedConfig& config);

  Var operator()(Pass& pass, const Var& x) const {
    return grouped(pass, x, {.adapters = pass.batch.adapters}, {0, 1});
  }
  Var grouped(Pass& pass, const Var& x, const ops::RowAssignment& rows, Range networks) const;

 private:
  std::vector<Linear> gate_, up_, down_;
  op::Nonlinearity function_;
};

struct MixtureConfig {
  int64_t experts = 0;
  int64_t top_k = 0;
  bool renormalize = false;
  GatedConfig expert;
};

class MixtureOfExperts {
 public:
  MixtureOfExperts(const Scope& scope, const MixtureConfig& config);

  Var operator()(Pass& pass, const Var& x) const;

 private:
  Linear router_;
  GatedFeedForward experts_;
  int64_t top_k_;
  bool renormalize_;
};

}  // namespace shoal::nn
