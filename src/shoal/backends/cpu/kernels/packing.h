// Arranging a product's operands for the register tile.
//
// The tile multiplies 32-bit words. A word is one f32 or, under a bf16 dot instruction, two bf16 that are
// neighbours along the depth. A Format says which, and how two vectors of words are multiplied.
#pragma once

#include <type_traits>

#include "shoal/backends/cpu/kernels/lookahead.h"

namespace shoal::cpu {
namespace {

// Six rows of sums, the row of b and one word of a fill the 16 registers of AVX2, or 29 of the 32 of AVX-512
// and Arm.
constexpr int64_t kTileRows = 6;
#if SHOAL_LANES == 16 || defined(__aarch64__)
constexpr int64_t kTileVectors = 4;
#else
constexpr int64_t kTileVectors = 2;
#endif
constexpr int64_t kTileColumns = kTileVectors * kLanes;

// Rows of a transposed a that are packed at once, and the words that a tile's rows take in each step of the
// depth.
constexpr int64_t kPackedRows = 16 * kTileRows;
constexpr int64_t kPackedTileStride = 8;

struct SingleFormat {
  static constexpr int64_t kPerWord = 1;

  // kLanes words along the depth, of which `count` elements exist.
  SHOAL_INLINE static Vec along(Floats from, int64_t index, int64_t count) {
    return load(from, index, count);
  }
  // One word of the depth for each of `count` neighbouring lines; `next` is absent past the end.
  SHOAL_INLINE static Vec across(Floats from, Floats /*next*/, int64_t index, int64_t count) {
    return load(from, index, count);
  }
  SHOAL_INLINE static Vec multiply_add(Vec a, Vec b, Vec sum) { return a * b + sum; }
};

struct PairFormat {
  static constexpr int64_t kPerWord = 2;

  SHOAL_INLINE static Vec along(Floats from, int64_t index, int64_t count) {
    return read<Vec>(static_cast<uint16_t*>(from.data) + index, 2 * count);
  }
  SHOAL_INLINE static Vec across(Floats from, Floats next, int64_t index, int64_t count) {
    const Words low = zero_extend(read<Halves>(static_cast<uint16_t*>(from.data) + index, 2 * count));
    return as_vec(next ? low | as_words(load({next.data, true}, index, count)) : low);
  }
  SHOAL_INLINE static Halves narrow(Vec value) {
#if SHOAL_LANES == 16 && defined(__AVX512BF16__)
    return __builtin_bit_cast(Halves, _mm512_cvtneps_pbh(value));
#else
    return round_to_bf16(value);
#endif
  }
  SHOAL_INLINE static Vec words_of(Halves first, Halves second) {
    return as_vec(zero_extend(first) | zero_extend(second) << 16);
  }
  SHOAL_INLINE static Vec multiply_add(Vec a, Vec b, Vec sum) {
#if SHOAL_LANES == 16 && defined(__AVX512BF16__)
    return _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, a), __builtin_bit_cast(__m512bh, b));
#elif SHOAL_LANES == 4 && defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    return vbfdotq_f32(sum, __builtin_bit_cast(bfloat16x8_t, a), __builtin_bit_cast(bfloat16x8_t, b));
#else
    sum += as_vec(as_words(a) & 0xffff0000U) * as_vec(as_words(b) & 0xffff0000U);
    return sum + as_vec(as_words(a) << 16) * as_vec(as_words(b) << 16);
#endif
  }
};

template <bool kUsePairs>
using Bf16Format = std::conditional_t<kUsePairs, PairFormat, SingleFormat>;

// Word w of row r is at words[r * row_stride + w * word_stride]. Words may be bf16 pairs, hence may_alias.
using Word [[gnu::may_alias, gnu::aligned(2)]] = uint32_t;
struct TileRows {
  const Word* words;
  int64_t row_stride;
  int64_t word_stride;
  int64_t count;  // of words in a row
};

// Columns of b, kTileColumns to a panel.
struct Panels {
  float* origin;
  int64_t word_stride;
  int64_t panel_stride;

  SHOAL_INLINE float* at(uint64_t word, uint64_t column) const {
    return origin + column / kTileColumns * panel_stride + word * word_stride + column % kTileColumns;
  }
  SHOAL_INLINE Panels from(int64_t word, int64_t column = 0) const {
    return {at(word, column), word_stride, panel_stride};
  }
};

// Each panel in one piece.
SHOAL_INLINE Panels dense_panels(float* origin, int64_t words) {
  return {origin, kTileColumns, words * kTileColumns};
}

// Calls place(word, line, words) for each vector of words of a matrix [depth, lines] with contiguous rows.
template <class Format, class Place>
SHOAL_INLINE void for_each_across(const Matrix matrix, int64_t depth, int64_t lines, const Place& place) {
  constexpr int64_t kAhead = 8;
  for (int64_t k = 0; k < depth; k += Format::kPerWord) {
    const Floats from = matrix.at(k);
    const Floats next = k + 1 < depth ? matrix.at(k + 1) : Floats{};
    for (int64_t ahead = k + kAhead; ahead < lesser(k + kAhead + Format::kPerWord, depth); ++ahead) {
      prefetch(matrix.at(ahead), lines);
    }
    for_each_vector(lines, [=](int64_t line, int64_t count) SHOAL_INLINE_LAMBDA {
      place(k / Format::kPerWord, line, Format::across(from, next, line, count));
    });
  }
}

// Packs b [depth, columns], padded with zeros to whole vectors.
template <class Format>
void pack_columns(const Matrix b, int64_t depth, int64_t columns, const Panels panels) {
  const auto place = [=](uint64_t word, uint64_t column, Vec value)
                         SHOAL_INLINE_LAMBDA { write(panels.at(word, column), value); };
  if (b.column_stride == 1) {
    for_each_across<Format>(b, depth, columns, place);
    return;
  }

  constexpr int64_t kStep = kLanes * Format::kPerWord;
  const auto turn = [=](int64_t column, int64_t lines, int64_t k, int64_t count) SHOAL_INLINE_LAMBDA {
    Vec square[kLanes];
    SHOAL_UNROLL
    for (int64_t line = 0; line < kLanes; ++line) {
      square[line] =
          line < lines ? Format::along(b.origin, (column + line) * b.column_stride + k, count) : Vec{};
    }
    transpose(square);
    SHOAL_UNROLL
    for (int64_t word = 0; word < kLanes; ++word) {
      if (word * Format::kPerWord < count) place(k / Format::kPerWord + word, column, square[word]);
    }
  };
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t lines = lesser(kLanes, columns - column);
    for (int64_t ahead = column + kLanes; ahead < lesser(column + 2 * kLanes, columns); ++ahead) {
      prefetch(b.at(0, ahead), depth);
    }
    int64_t k = 0;
    for (; lines == kLanes && k + kStep <= depth; k += kStep) turn(column, kLanes, k, kStep);
    for (; k < depth; k += kStep) turn(column, lines, k, lesser(kStep, depth - k));
  }
}

// The words between packed tiles. The extra cache line keeps them off each other's cache sets.
constexpr int64_t packed_tile_pitch(int64_t words) {
  return divide_up(words, 16) * 16 * kPackedTileStride + 16;
}

// Packs up to kPackedRows rows of a transposed a as [tiles][words][kPackedTileStride].
template <class Format>
void pack_transposed_rows(const Matrix a, int64_t rows, int64_t depth, float* tiles) {
  const int64_t pitch = packed_tile_pitch(divide_up(depth, Format::kPerWord));
  constexpr int64_t kPiece = lesser(kLanes, kPackedTileStride);
  for (int64_t k = 0; k < depth; k += Format::kPerWord, tiles += kPackedTileStride) {
    const Floats from = a.at(0, k);
    const Floats next = k + 1 < depth ? a.at(0, k + 1) : Floats{};
    const auto copy = [=](bool may_read_on) SHOAL_INLINE_LAMBDA {
      float* to = tiles;
      for (int64_t row = 0; row < rows; row += kTileRows, to += pitch) {
        SHOAL_UNROLL
        for (int64_t i = 0; i < kTileRows; i += kPiece) {
          const int64_t count = may_read_on ? kLanes : greater(lesser(kLanes, rows - row - i), 0);
          write(to + i, Format::across(from, next, row + i, count), kPiece * sizeof(float));
        }
      }
    };
    // Whole vectors run past a tile's rows, which is harmless while more of the matrix follows.
    if ((depth - k - Format::kPerWord) * a.column_stride >= 2 * kLanes) {
      copy(true);
    } else {
      copy(false);
    }
  }
}

// One tile's rows of a row-major a: where they lie if they already are words, else converted into `buffer`.
template <class Format>
SHOAL_INLINE TileRows words_of_rows(const Matrix a, int64_t rows, int64_t depth, float* buffer) {
  constexpr bool kPairs = Format::kPerWord == 2;
  const int64_t words = divide_up(depth, Format::kPerWord);
  if (kPairs ? depth % 2 == 0 && a.row_stride % 2 == 0 : !a.origin.bf16) {
    return {static_cast<const Word*>(a.origin.data), a.row_stride / Format::kPerWord, 1, words};
  }
  constexpr int64_t kStep = kLanes * Format::kPerWord;
  const int64_t stride = divide_up(depth, kStep) * kLanes;
  for (int64_t row = 0; row < rows; ++row) {
    const Floats from = {a.at(row).data, true};
    float* to = buffer + row * stride;
    int64_t k = 0;
    for (; k + kStep <= depth; k += kStep, to += kLanes) write(to, Format::along(from, k, kStep));
    if (k < depth) write(to, Format::along(from, k, depth - k));
  }
  return {reinterpret_cast<const Word*>(buffer), stride, 1, words};
}

}  // namespace
}  // namespace shoal::cpu
