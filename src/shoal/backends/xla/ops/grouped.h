// Products in which each run of rows has a matrix of its own. A loop visits tiles of the rows that are
// there, so the work follows the tokens and an expert without any costs nothing.
#pragma once

#include "shoal/backends/xla/lowering.h"

namespace shoal::xla {

// How the `model` axis splits a matrix's two dimensions.
using MatrixAxes = std::array<Axes, 2>;

struct MatrixStack {
  Value stored;  // [groups, a, b], unless it is quantised
  Shape dims = {stored.dim(1), stored.dim(2)};
  std::function<Value(Value)>
      widened;  // then: from one device's share of some of its matrices to [some, a, b]
};

// Each group's rows of x times its matrix in `stack`, summed over a if `summed` is 0 and over
// b if it is 1. Rows past the last group are zeros.
Value grouped_product(Lowering& l, Value offsets, Value x, const MatrixStack& stack, const MatrixAxes& axes,
                      int summed, Type result);

// f32 [groups, a, b]: left' right over each group's rows. `summed` is as for MeshBuilder::sum_gradient.
Value grouped_outer(Lowering& l, Value offsets, Value left, Value right, const MatrixAxes& axes,
                    const Spec& summed);

}  // namespace shoal::xla
