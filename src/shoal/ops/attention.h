// Differentiable rotary embedding and attention.
#pragma once

#include "shoal/ops/tape.h"

namespace shoal::ops {

Var rotary(Tape& tape, const Var& x, const Tensor& table);

Var attention(Tape& tape, const Var& q, const Var& k, const Var& v, const Tensor& segments,
              const op::AttentionSpec& spec);

}  // namespace shoal::ops
