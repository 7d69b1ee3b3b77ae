// Products in which each run of rows has a matrix of its own. A loop visits tiles of the rows that are
// there, so the work follows the tokens and an expert without any costs nothing.
#pragma once

#include "shoal/backends/xla/hlo/partitioning.h"

namespace shoal::xla {

// How the `model` axis splits a matrix's two dimensions.
using MatrixAxes = std::array<Axes, 2>;

// Each group's rows of x times its matrix in `stack` [groups, a, b], summed over a if `summed` is 0 and over
// b if it is 1. Rows past the last group are zeros.
Value grouped_product(MeshBuilder& builder, Value offsets, Value x, Value stack, const MatrixAxes& axes,
                      int summed, Type result);

// f32 [groups, a, b]: left' right over each group's rows. `summed` is as for MeshBuilder::sum_gradient.
Value grouped_outer(MeshBuilder& builder, Value offsets, Value left, Value right, const MatrixAxes& axes,
                    const Spec& summed);

}  // namespace shoal::xla
