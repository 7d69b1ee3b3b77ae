// Matrix products as dot products, for decoding: with few rows, b is read once, where it lies.
#pragma once

#include <type_traits>

#include "shoal/backends/cpu/kernels/multiply.h"

namespace shoal::cpu {
namespace {

// Twelve sums, three rows of a and one of b fill AVX2's registers.
constexpr int64_t kDotRows = 3;
constexpr int64_t kDotColumns = 4;

// Adds a term's dot products for kRows rows and up to kDotColumns columns to sums[row * kDotColumns +
// column].
template <class Format, int kRows, bool kABf16, bool kBBf16>
void add_dots(const Term& term, int64_t columns, float* sums) {
  const Floats a{term.a.origin.data, kABf16};
  const int64_t row_stride = term.a.row_stride;
  const int64_t depth = term.depth;
  Floats b[kDotColumns];
  Vec lanes[kRows][kDotColumns];
  SHOAL_UNROLL
  for (int column = 0; column < kDotColumns; ++column) {
    b[column] = {term.b.at(0, lesser(column, columns - 1)).data, kBBf16};
    SHOAL_UNROLL
    for (int row = 0; row < kRows; ++row) lanes[row][column] = Vec{};
  }
  const auto step = [&](int64_t k, int64_t count) SHOAL_INLINE_LAMBDA {
    Vec rows[kRows];
    SHOAL_UNROLL
    for (int row = 0; row < kRows; ++row) rows[row] = Format::along(a, row * row_stride + k, count);
    SHOAL_UNROLL
    for (int column = 0; column < kDotColumns; ++column) {
      const Vec weights = Format::along(b[column], k, count);
      SHOAL_UNROLL
      for (int row = 0; row < kRows; ++row) {
        lanes[row][column] = Format::multiply_add(rows[row], weights, lanes[row][column]);
      }
    }
  };
  // The next columns follow these in memory; fetching them as one stream keeps the memory bus busy.
  constexpr int64_t kStep = kLanes * Format::kPerWord;
  constexpr int64_t kStepBytes = kStep * kDotColumns * (kBBf16 ? 2 : 4);
  auto ahead =
      reinterpret_cast<uintptr_t>(b[0].data) + 2 * kDotColumns * term.b.column_stride * (kBBf16 ? 2 : 4);
  int64_t k = 0;
  for (; k + kStep <= depth; k += kStep, ahead += kStepBytes) {
    SHOAL_UNROLL
    for (int64_t line = 0; line < kStepBytes; line += 64)
      __builtin_prefetch(reinterpret_cast<void*>(ahead + line));
    step(k, kStep);
  }
  if (k < depth) step(k, depth - k);
  SHOAL_UNROLL
  for (int index = 0; index < kRows * kDotColumns; ++index) {
    sums[index] += sum_of(lanes[index / kDotColumns][index % kDotColumns]);
  }
}

template <bool kUsePairs, int kRows>
void add_dots_of_any_types(const Term& term, int64_t columns, float* sums) {
  if (term.a.origin.bf16 && term.b.origin.bf16) {
    add_dots<std::conditional_t<kUsePairs, PairFormat, SingleFormat>, kRows, true, true>(term, columns, sums);
  } else if (term.a.origin.bf16) {
    add_dots<SingleFormat, kRows, true, false>(term, columns, sums);
  } else if (term.b.origin.bf16) {
    add_dots<SingleFormat, kRows, false, true>(term, columns, sums);
  } else {
    add_dots<SingleFormat, kRows, false, false>(term, columns, sums);
  }
}

template <bool kUsePairs>
void multiply_unpacked(const Product& product) {
  using AddDots = void (*)(const Term&, int64_t, float*);
  constexpr AddDots kByRows[kDotRows] = {add_dots_of_any_types<kUsePairs, 1>,
                                         add_dots_of_any_types<kUsePairs, 2>,
                                         add_dots_of_any_types<kUsePairs, 3>};
  // Outputs are finished a vector at a time, so columns go in groups of that many.
  constexpr int64_t kGroup = 16;
  const Term* terms[] = {&product.term, &product.extra};
  for (int64_t first = 0; first < product.columns; first += kGroup) {
    const int64_t group = lesser(kGroup, product.columns - first);
    for (int64_t row = 0; row < product.rows; row += kDotRows) {
      const int64_t rows = lesser(kDotRows, product.rows - row);
      Vec results[kDotRows][kGroup / kLanes] = {};
      for (int64_t column = 0; column < group; column += kDotColumns) {
        float sums[kDotRows][kDotColumns] = {};
        for (const Term* term : terms) {
          if (term->depth == 0) continue;
          kByRows[rows - 1]({term->a.from(row), term->b.from(0, first + column), term->depth}, group - column,
                            &sums[0][0]);
        }
        for (int64_t r = 0; r < rows; ++r) {
          __builtin_memcpy(reinterpret_cast<float*>(results[r]) + column, sums[r], sizeof(sums[r]));
        }
      }
      finish_any_tile(&results[0][0], rows, kGroup / kLanes,
                      {product.start.from(row, first), product.out.from(row, first), product.scale, group});
    }
  }
}

}  // namespace
}  // namespace shoal::cpu
