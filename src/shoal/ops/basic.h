// Differentiable operations on rows of activations. tensor/operations.h defines what each computes.
#pragma once

#include "shoal/ops/tape.h"

namespace shoal::ops {

// In a's type.
Var add(Tape& tape, const Var& a, const Var& b);

Var take_rows(Tape& tape, const Var& table, const Tensor& ids, DType dtype);

// See op::Multiply. In x's type.
Var multiply(Tape& tape, const Var& x, const Var& factors);

// Each of a row's `runs`, such as heads, into parts of those widths.
std::vector<Var> split_columns(Tape& tape, const Var& whole, const std::vector<int64_t>& widths,
                               int64_t runs = 1);
// Into parts of equal width.
std::vector<Var> split_columns(Tape& tape, const Var& whole, int64_t parts);

// The way back. A part may come more than once.
Var join_columns(Tape& tape, const std::vector<Var>& parts, int64_t runs = 1);

// For narrow rows: x plus a vector in each.
Var add_to_rows(Tape& tape, const Var& x, const Var& vector);

// A copy.
Var reshaped(Tape& tape, const Var& x, const Shape& shape);

// A value that nothing trains.
Var filled(Tape& tape, const Shape& shape, float value);

Var dropout(Tape& tape, const Var& x, const Tensor& token_keys, uint64_t site, float rate,
            int64_t first_column = 0);

struct NormWeights {
  Var weight;
  Var bias;  // optional
  float epsilon = 0;
  bool centered = false;
};

Var norm(Tape& tape, const Var& x, const NormWeights& weights, DType dtype);

// f(x), times `up` if that is present.
Var activation(Tape& tape, op::Nonlinearity function, const Var& x, const Var& up = {},
               op::ClampedGate clamp = {});

}  // namespace shoal::ops
