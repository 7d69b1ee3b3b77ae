// Matrix products as dot products, for decoding: with few rows, b is read once, where it lies.
#pragma once

#include "shoal/backends/cpu/kernels/multiply.h"

namespace shoal::cpu {
namespace {

// Twelve sums, three rows of a and one of b fill AVX2's registers.
constexpr int64_t kDotRows = 3;
constexpr int64_t kDotColumns = kStreams;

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
      prefetch_past(b[column].data, k * (kBBf16 ? 2 : 4) + kStreamAheadBytes);
      const Vec weights = Format::along(b[column], k, count);
      SHOAL_UNROLL
      for (int row = 0; row < kRows; ++row) {
        lanes[row][column] = Format::multiply_add(rows[row], weights, lanes[row][column]);
      }
    }
  };
  constexpr int64_t kStep = kLanes * Format::kPerWord;
  int64_t k = 0;
  for (; k + kStep <= depth; k += kStep) step(k, kStep);
  if (k < depth) step(k, depth - k);
  SHOAL_UNROLL
  for (int index = 0; index < kRows * kDotColumns; ++index) {
    sums[index] += sum_of(lanes[index / kDotColumns][index % kDotColumns]);
  }
}

template <bool kUsePairs, int kRows>
void add_dots_of_any_types(const Term& term, int64_t columns, float* sums) {
  if (term.a.origin.bf16 && term.b.origin.bf16) {
    add_dots<Bf16Format<kUsePairs>, kRows, true, true>(term, columns, sums);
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
  // A tile takes one column from each of kStreams runs, and outputs are finished this many columns at a time.
  constexpr int64_t kGroup = 16;
  const int64_t run = divide_up(product.columns, kStreams);
  const Term* terms[] = {&product.term, &product.extra};
  for (int64_t first = 0; first < run; first += kGroup) {
    const int64_t group = lesser(kGroup, run - first);
    for (int64_t row = 0; row < product.rows; row += kDotRows) {
      const int64_t rows = lesser(kDotRows, product.rows - row);
      Vec results[kStreams][kDotRows][kGroup / kLanes] = {};
      for (int64_t column = 0; column < group; ++column) {
        float sums[kDotRows][kDotColumns] = {};
        for (const Term* term : terms) {
          if (term->depth == 0) continue;
          const Matrix spread{term->b.at(0, first + column), 1, run * term->b.column_stride};
          kByRows[rows - 1]({term->a.from(row), spread, term->depth},
                            divide_up(product.columns - first - column, run), &sums[0][0]);
        }
        for (int64_t i = 0; i < rows * kStreams; ++i)
          reinterpret_cast<float*>(results[i % kStreams][i / kStreams])[column] =
              sums[i / kStreams][i % kStreams];
      }
      for (int64_t stream = 0, column = first; column < product.columns; ++stream, column += run) {
        finish_any_tile(&results[stream][0][0], rows, kGroup / kLanes,
                        {product.start.from(row, column), product.out.from(row, column), product.scale,
                         lesser(group, product.columns - column)});
      }
    }
  }
}

}  // namespace
}  // namespace shoal::cpu
