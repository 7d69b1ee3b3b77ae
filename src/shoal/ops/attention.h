// Differentiable rotary embedding and attention.
#pragma once

#include "shoal/ops/segments.h"
#include "shoal/ops/tape.h"

namespace shoal::ops {

Var rotary(Tape& tape, const Var& x, const Tensor& table, bool interleaved = false);

struct AttentionInputs {
  Var q, k, v;
  Var sinks;  // optional, f32 [T, heads]: the score of one more key, whose value is zeros
};

Var attention(Tape& tape, const AttentionInputs& in, const Segments& segments, const op::AttentionSpec& spec);

// Turns the results of attention without those sinks into its results with them.
void add_sinks(Backend& backend, const Tensor& sinks, Tensor& y, Tensor& log_sums);

}  // namespace shoal::ops
