// The differentiable operations of recurrent layers. A state is carried only where nothing is recorded.
#pragma once

#include "shoal/ops/segments.h"
#include "shoal/ops/tape.h"

namespace shoal::ops {

Var causal_conv(Tape& tape, const Var& x, const Var& weight, const Var& bias, const Segments& segments,
                const op::CarriedState& state);

struct ScanInputs {
  Var q, k, v, rates, strengths;
};

Var scan(Tape& tape, const ScanInputs& in, const Segments& segments, const op::ScanSpec& spec,
         const op::CarriedState& state);

}  // namespace shoal::ops
