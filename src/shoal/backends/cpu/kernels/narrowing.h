// Rounding a product's operands to 16-bit integers, with a scale for each line: a row of a, or a column of b.
//
// A line's Euclidean norm becomes at most 46,340, the root of 2^31. By Cauchy-Schwarz no sum of products of
// two lines can then overflow. Of each 2 * kLanes elements along the depth, word i holds i and kLanes + i.
#pragma once

#include "shoal/backends/cpu/kernels/packing.h"
#include "shoal/backends/cpu/kernels/quantize.h"

namespace shoal::cpu {
namespace {

constexpr int64_t kNarrowStep = 2 * kLanes;
// The most elements under one scale. An ordinary one then keeps 12 bits, and bf16 has 8.
constexpr int64_t kScaledDepth = 320;
// The most lines that narrow_across takes.
constexpr int64_t kNarrowedLines = 384;

constexpr int64_t narrowed_words(int64_t depth) { return divide_up(depth, kNarrowStep) * kLanes; }

// What a scale depends on, for a line in each lane or for parts of one line.
struct Extent {
  Vec largest;
  Vec squares;

  // The floor keeps the sum from underflowing, so that it always bounds the norm. A NaN stays in it.
  SHOAL_INLINE void add(Vec value) {
    const Vec size = larger(splat(0x1p-60F), as_vec(as_words(value) & 0x7fffffffU));
    largest = larger(as_vec(as_words(value) & 0x7fffffffU), largest);
    squares += size * size;
  }

  // Not finite if an element is not. The second bound on the norm serves where squares are out of range.
  SHOAL_INLINE Vec scales(int64_t depth) const {
    constexpr float kNorm = 46300;  // rounding adds up to half the root of the depth
    const Vec by_norm = smaller(largest * (__builtin_sqrtf(static_cast<float>(depth)) / kNorm),
                                square_root(squares) * (1 / kNorm));
    return squares == squares ? larger(largest * (1.0F / 32766), by_norm) : squares;
  }
};

SHOAL_INLINE Vec inverse_scales(Vec scales) { return scales > 0x1p-126F ? 1.0F / scales : Vec{}; }

// Adding the constant rounds, and leaves the integer in the low bits.
SHOAL_INLINE Vec narrowed_pair(Vec low, Vec high, Vec inverse) {
  constexpr float kRoundingShift = 0x1.8p23F;
  return as_vec((as_words(low * inverse + kRoundingShift) & 0xffffU) |
                as_words(high * inverse + kRoundingShift) << 16);
}

// Up to kLanes lines, which are the rows of `from`. Calls place(word, square), where square[i] has kLanes
// words of line i. Returns their scales.
template <class Place>
SHOAL_INLINE Vec narrow_along(const Matrix from, int64_t lines, int64_t depth, const Place& place) {
  Floats rows[kLanes];
  Vec largest[kLanes];
  Vec squares[kLanes];
  for (int64_t line = 0; line < kLanes; ++line) {
    const Floats row = rows[line] = from.at(lesser(line, lines - 1));
    Extent even{};
    Extent odd{};
    int64_t k = 0;
    for (; k + kNarrowStep <= depth; k += kNarrowStep) {
      prefetch_past(row.data, (k + kLanes * from.row_stride) * (row.bf16 ? 2 : 4));
      even.add(load(row, k, kLanes));
      odd.add(load(row, k + kLanes, kLanes));
    }
    for (; k < depth; k += kLanes) even.add(load(row, k, lesser(kLanes, depth - k)));
    largest[line] = larger(even.largest, odd.largest);
    squares[line] = even.squares + odd.squares;
  }
  const Vec scales = Extent{fold_by_lane<larger>(largest), fold_by_lane<plus>(squares)}.scales(depth);
  float inverses[kLanes];
  write(inverses, inverse_scales(scales));
  const auto narrow = [&](int64_t k, int64_t count) SHOAL_INLINE_LAMBDA {
    Vec square[kLanes];
    SHOAL_UNROLL
    for (int64_t line = 0; line < kLanes; ++line) {
      const Floats row{rows[line].data, from.origin.bf16};
      square[line] = narrowed_pair(load(row, k, lesser(count, kLanes)),
                                   count > kLanes ? load(row, k + kLanes, count - kLanes) : Vec{},
                                   splat(inverses[line]));
    }
    place(k / 2, square);
  };
  int64_t k = 0;
  for (; k + kNarrowStep <= depth; k += kNarrowStep) narrow(k, kNarrowStep);
  if (k < depth) narrow(k, depth - k);
  return scales;
}

// Lines that are the columns of `from`. Calls place(word, line, square), where square[i] has word + i of
// kLanes lines. Scales are written in whole vectors.
template <class Place>
SHOAL_INLINE void narrow_across(const Matrix from, int64_t lines, int64_t depth, float* scales,
                                const Place& place) {
  constexpr int64_t kRowsAtOnce = 4;
  Extent extents[kNarrowedLines / kLanes];
  for (int64_t line = 0; line < lines; line += kLanes) extents[line / kLanes] = {Vec{}, Vec{}};
  const int64_t stride = from.row_stride;
  const auto measure = [&](int64_t k, int64_t rows) SHOAL_INLINE_LAMBDA {
    const Floats first = from.at(k);
    for_each_vector(lines, [&](int64_t line, int64_t count) SHOAL_INLINE_LAMBDA {
      Extent extent = extents[line / kLanes];
      SHOAL_UNROLL
      for (int64_t i = 0; i < rows; ++i) {
        prefetch_past(first.data, ((2 * kRowsAtOnce + i) * stride + line) * (first.bf16 ? 2 : 4));
        extent.add(load(first, i * stride + line, count));
      }
      extents[line / kLanes] = extent;
    });
  };
  int64_t k = 0;
  for (; k + kRowsAtOnce <= depth; k += kRowsAtOnce) measure(k, kRowsAtOnce);
  for (; k < depth; ++k) measure(k, 1);

  Vec inverses[kNarrowedLines / kLanes];
  for (int64_t line = 0; line < lines; line += kLanes) {
    const Vec own = extents[line / kLanes].scales(depth);
    write(scales + line, own);
    inverses[line / kLanes] = inverse_scales(own);
  }
  // A step's words wait here, as its rows may be too many for their one set of the cache.
  Vec words[kNarrowedLines / kLanes][kLanes];
  for (k = 0; k < depth; k += kNarrowStep) {
    for (int64_t i = 0; i < kLanes; ++i) {
      const Floats low = k + i < depth ? from.at(k + i) : Floats{};
      const Floats high = k + kLanes + i < depth ? from.at(k + kLanes + i) : Floats{};
      const auto narrow = [&](bool is_whole) SHOAL_INLINE_LAMBDA {
        for_each_vector(lines, [&](int64_t line, int64_t count) SHOAL_INLINE_LAMBDA {
          const auto part = [&](Floats row) SHOAL_INLINE_LAMBDA {
            return is_whole || row ? load({row.data, from.origin.bf16}, line, count) : Vec{};
          };
          words[line / kLanes][i] = narrowed_pair(part(low), part(high), inverses[line / kLanes]);
        });
      };
      if (high) {
        narrow(true);
      } else {
        narrow(false);
      }
    }
    for (int64_t line = 0; line < lines; line += kLanes) place(k / 2, line, words[line / kLanes]);
  }
}

// The rows of `lines`, whichever way it lies. place(word, line, square) gets a line in each vector if
// kByLine, and otherwise a word.
template <bool kByLine, class Place>
SHOAL_INLINE void narrow_lines(const Matrix& lines, int64_t count, int64_t depth, float* scales,
                               const Place& place) {
  const auto turned_if = [&](bool turns, int64_t word, int64_t line, const Vec* from) SHOAL_INLINE_LAMBDA {
    Vec square[kLanes];
    SHOAL_UNROLL
    for (int64_t i = 0; i < kLanes; ++i) square[i] = from[i];
    if (turns) transpose(square);
    place(word, line, square);
  };
  if (lines.column_stride == 1) {
    for (int64_t line = 0; line < count; line += kLanes) {
      write(scales + line, narrow_along(lines.from(line), lesser(kLanes, count - line), depth,
                                        [&](int64_t word, const Vec* square) SHOAL_INLINE_LAMBDA {
                                          turned_if(!kByLine, word, line, square);
                                        }));
    }
    return;
  }
  for (int64_t first = 0; first < count; first += kNarrowedLines) {
    narrow_across(lines.from(first).transposed(), lesser(kNarrowedLines, count - first), depth,
                  scales + first, [&](int64_t word, int64_t line, const Vec* square) SHOAL_INLINE_LAMBDA {
                    turned_if(kByLine, word, first + line, square);
                  });
  }
}

}  // namespace
}  // namespace shoal::cpu
