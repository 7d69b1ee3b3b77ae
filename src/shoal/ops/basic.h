// Differentiable operations on rows of activations. tensor/operations.h defines what each computes.
#pragma once

#include "shoal/ops/tape.h"

namespace shoal::ops {

// In a's type.
Var add(Tape& tape, const Var& a, const Var& b);

Var take_rows(Tape& tape, const Var& table, const Tensor& ids, DType dtype);

// Into parts of equal width.
std::vector<Var> split_columns(Tape& tape, const Var& whole, int64_t parts);

// Side by side. A part may come more than once.
Var join_columns(Tape& tape, const std::vector<Var>& parts);

Var dropout(Tape& tape, const Var& x, const Tensor& token_keys, uint64_t site, float rate);

struct NormWeights {
  Var weight;
  Var bias;  // optional
  float epsilon = 0;
  bool centered = false;
};

Var norm(Tape& tape, const Var& x, const NormWeights& weights, DType dtype);

// f(x), times `up` if that is present.
Var activation(Tape& tape, op::Nonlinearity function, const Var& x, const Var& up = {});

}  // namespace shoal::ops
