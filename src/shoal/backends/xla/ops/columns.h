// Some of a matrix's columns, by their ids. An id that is outside the matrix names none.
#pragma once

#include "shoal/backends/xla/hlo/arrays.h"

namespace shoal::xla {

// Zeros for an id that names none.
inline Value take_columns(Value matrix, Value ids) {
  return transpose(take_or(transpose(matrix, {1, 0}), where(ids < matrix.dim(1), ids, -1)), {1, 0});
}

// A matrix of `width` columns: these at their ids, and zeros elsewhere.
inline Value spread_columns(Builder& builder, Value columns, Value ids, int64_t width) {
  return take_columns(columns, put(full(builder, Type::i32, {width}, -1), ids, indices(ids, 0)));
}

}  // namespace shoal::xla
