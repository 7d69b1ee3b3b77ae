// Position encoding and attention, the same in training, prefill and decoding.
#pragma once

#include "shoal/nn/pass.h"

namespace shoal::nn {

struct RotaryConfig {
  std::vector<float> frequencies;  // one for each pair of a head's elements
  float scale = 1;
};

// All layers of a model must use one config, since the pass keeps the table made from it.
Var rotate(Pass& pass, const RotaryConfig& config, const Var& x);

// Over the pass's cache if it has one, otherwise over the batch's own segments. See ParallelHooks::attend.
Var attend(Pass& pass, int64_t layer, const op::AttentionSpec& spec, const Var& q, const Var& k,
           const Var& v);

}  // namespace shoal::nn
