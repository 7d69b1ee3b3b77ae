// Differentiable routing of tokens to experts, and of the experts' results back.
#pragma once

#include "shoal/ops/segments.h"
#include "shoal/ops/tape.h"

namespace shoal::ops {

// What training adds to routing. The default adds nothing.
struct RouterTraining {
  float capacity_factor = 0;
  float balance = 0;    // the coefficient of one layer's balance loss
  float z = 0;          // and of its z-loss
  Tensor token_weight;  // f32 [1]: one over the tokens of the whole step
};

struct Routed {
  op::Routing routing;
  Var weights;
  int64_t first_token = 0;  // this rank's, among those of the choices
  Tensor statistics;        // as op::Route defines it; absent unless the tape trains
};

// See op::Route.
struct Choosing {
  int64_t top_k = 0;
  bool renormalize = false;
  op::Preference preference;
};

// The members of `group` hold equal consecutive runs of the tokens, and `examples` covers them all.
Routed route(Tape& tape, const Var& logits, const Examples& examples, Choosing choosing,
             const RouterTraining& training, const Group& group = {});

// The entry of `table`, f32 [experts], for each of the weights' choices.
Var by_choice(Tape& tape, const Var& table, const Routed& routed);

// `rows` are the experts' results, in the routing's order. The sum is f32.
Var combine(Tape& tape, const Var& rows, const Routed& routed);

}  // namespace shoal::ops
