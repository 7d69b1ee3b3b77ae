// Differentiable operations by which adapters change a layer's output. Nothing can be trained through rows
// that name their own adapters.
#pragma once

#include "shoal/ops/tape.h"

namespace shoal::ops {

// a + scale * b, in a's type; or without a, in b's.
Var add_scaled(Tape& tape, const Var& a, const Var& b, float scale, const op::AdapterRows& rows);

// See op::Rescale. The bias must be frozen.
Var rescale(Tape& tape, const Var& x, const Var& magnitudes, const Tensor& squared_norms, const Tensor& bias,
            const op::AdapterRows& rows);

}  // namespace shoal::ops
