// Differentiable products with weights: linear layers, and the head with its loss.
#pragma once

#include "shoal/ops/tape.h"

namespace shoal::ops {

// A layer's weights, and the accumulators of those that train.
struct LinearParameters {
  op::LinearWeights weights;
  op::LinearGrads grads;
};

// Both are optional, and are described at op::Linear. Nothing can be trained through `adapters`.
struct RowAssignment {
  Tensor group_offsets;
  Tensor adapters;
};

Var linear(Tape& tape, const Var& x, std::vector<LinearParameters> groups, const RowAssignment& rows,
           DType dtype);

struct TokenScores {
  Tensor losses;   // f32 [T]
  Tensor correct;  // i32 [T]
};

// Added to some tokens' logits: see op::HeadLoss.
struct ExtraLogits {
  Tensor ids;
  Var values;
};

// What a loss makes of the logits: see op::HeadLoss.
struct Scoring {
  float temperature = 1;
  op::Logits teacher;
  bool is_reversed = false;
};

// While the tape records, this also seeds it with the gradient of the losses, weighted and summed.
// The rest are op::HeadLoss's.
TokenScores head_loss(Tape& tape, const Var& x, const Var& weight, const Tensor& targets,
                      const Tensor& token_weights, const Group& group = {}, int64_t first_row = 0,
                      const ExtraLogits& extra = {}, float cap = 0, const Scoring& scoring = {});

}  // namespace shoal::ops
