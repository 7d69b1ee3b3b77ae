// Matrix products in blocks: a block of b is packed to stay in the L2 cache, and tiles of a's rows, which
// stay in L1, sweep across it. Each sum is taken in the same order however the product is divided.
#pragma once

#include "shoal/backends/cpu/kernels/packing_quantized.h"

namespace shoal::cpu {
namespace {

// A packed block takes about half of L2: 512 KB on CPUs with AVX2 only, 1 MB or more with AVX-512.
constexpr int64_t kBlockWords = 320;
constexpr int64_t kBlockColumns = kLanes == 16 ? 384 : 192;

struct ProductScratch {
  float panels[kBlockWords * kBlockColumns];
  float rows[kBlockWords * kPackedTileStride * kPackedRows / kTileRows];
  float sums[kMaxProductRows * kBlockColumns];  // keeps partial sums in f32 when the output is bf16
};
static_assert(sizeof(ProductScratch) <= kProductScratchBytes);

// out = start + scale * sums, for `columns` columns.
struct TileOutput {
  Matrix start;
  Matrix out;
  float scale;
  int64_t columns;
};

[[gnu::noinline]] void finish_any_tile(const Vec* sums, int64_t rows, int64_t vectors, const TileOutput& to) {
  const float scale = to.scale;
  for (int64_t row = 0; row < rows; ++row) {
    const Floats start = to.start.at(row);
    const Floats out = to.out.at(row);
    for_each_vector(to.columns, [=](int64_t column, int64_t count) SHOAL_INLINE_LAMBDA {
      const Vec before = start ? load(start, column, count) : Vec{};
      store(out, column, count, sums[row * vectors + column / kLanes] * scale + before);
    });
  }
}

template <int kRows, int kVectors>
SHOAL_INLINE void finish_tile(const Vec (&sums)[kRows][kVectors], const TileOutput& to) {
  if (to.columns < kVectors * kLanes || to.out.origin.bf16 || to.start.origin.bf16) {
    Vec spilled[kRows * kVectors];
    SHOAL_UNROLL
    for (int row = 0; row < kRows; ++row) {
      SHOAL_UNROLL
      for (int v = 0; v < kVectors; ++v) spilled[row * kVectors + v] = sums[row][v];
    }
    finish_any_tile(spilled, kRows, kVectors, to);
    return;
  }
  const TileOutput local = to;
  const auto* start = static_cast<const float*>(local.start.origin.data);
  auto* out = static_cast<float*>(local.out.origin.data);
  SHOAL_UNROLL
  for (int row = 0; row < kRows; ++row) {
    SHOAL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vec before =
          start != nullptr ? read<Vec>(start + row * local.start.row_stride + v * kLanes) : Vec{};
      write(out + row * local.out.row_stride + v * kLanes, sums[row][v] * local.scale + before);
    }
  }
}

template <class Format, int kRows, int kVectors>
void multiply_tile(const TileRows& rows, const float* panel, int64_t words, const TileOutput& to) {
  SHOAL_UNROLL
  for (int row = 0; row < kRows; ++row) prefetch(to.out.at(row), kVectors * kLanes);

  Vec sums[kRows][kVectors];
  SHOAL_UNROLL
  for (int row = 0; row < kRows; ++row) {
    SHOAL_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[row][v] = Vec{};
  }
  const Word* a = rows.words;
  const int64_t row_stride = rows.row_stride;
  const int64_t word_stride = rows.word_stride;
#pragma GCC unroll 2
  for (int64_t word = 0; word < words; ++word, a += word_stride, panel += kTileColumns) {
    Vec b[kVectors];
    SHOAL_UNROLL
    for (int v = 0; v < kVectors; ++v) b[v] = read<Vec>(panel + v * kLanes);
    SHOAL_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Vec repeated = as_vec(a[row * row_stride] + Words{});
      SHOAL_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[row][v] = Format::multiply_add(repeated, b[v], sums[row][v]);
    }
  }
  finish_tile(sums, to);
}

using TileFunction = void (*)(const TileRows&, const float*, int64_t, const TileOutput&);

template <class Format, size_t... kIndex>
TileFunction tile_function(int64_t rows, int64_t vectors, std::index_sequence<kIndex...> /*tiles*/) {
  static constexpr TileFunction kTiles[] = {
      multiply_tile<Format, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
  return kTiles[(rows - 1) * kTileVectors + vectors - 1];
}

// One tile's rows against every panel of the block. `ahead` holds the rows that come next, if any.
template <class Format>
void sweep_panels(const TileRows& a, int64_t rows, const float* panels, int64_t depth, TileOutput to,
                  const Matrix& ahead) {
  const int64_t words = divide_up(depth, Format::kPerWord);
  int64_t fetched = 0;
  for (int64_t left = to.columns; left > 0; left -= kTileColumns, panels += words * kTileColumns) {
    if (ahead.origin && fetched < kTileRows) prefetch(ahead.at(fetched++), depth);
    to.columns = lesser(left, kTileColumns);
    tile_function<Format>(rows, divide_up(to.columns, kLanes),
                          std::make_index_sequence<kTileRows * kTileVectors>{})(a, panels, words, to);
    to.start.origin = to.start.origin + kTileColumns;
    to.out.origin = to.out.origin + kTileColumns;
  }
}

// The whole product for a term no deeper than one block.
template <class Format>
void multiply_block(const Term& term, int64_t rows, const TileOutput& to, ProductScratch& scratch) {
  if (term.quantized.matrix != nullptr) {
    pack_quantized<Format>(term.quantized, term.depth, to.columns, scratch.panels);
  } else {
    pack_columns<Format>(term.b, term.depth, to.columns, scratch.panels);
  }
  const int64_t words = divide_up(term.depth, Format::kPerWord);
  const bool row_major = term.a.column_stride == 1;
  for (int64_t row = 0; row < rows; row += kTileRows) {
    const int64_t tile_rows = lesser(kTileRows, rows - row);
    TileRows a{};
    if (row_major) {
      a = words_of_rows<Format>(term.a.from(row), tile_rows, term.depth, scratch.rows);
    } else {
      if (row % kPackedRows == 0) {
        pack_transposed_rows<Format>(term.a.from(row), lesser(kPackedRows, rows - row), term.depth,
                                     scratch.rows);
      }
      const int64_t tile = row % kPackedRows / kTileRows;
      a = {reinterpret_cast<const Word*>(scratch.rows) + tile * words * kPackedTileStride, 1,
           kPackedTileStride};
    }
    const Matrix ahead = row_major && row + 2 * kTileRows <= rows ? term.a.from(row + kTileRows) : Matrix{};
    sweep_panels<Format>(a, tile_rows, scratch.panels, term.depth,
                         {to.start.from(row), to.out.from(row), to.scale, to.columns}, ahead);
  }
}

template <class Format>
void multiply_blocks(const Product& product, ProductScratch& scratch) {
  const Matrix partial =
      product.out.origin.bf16 ? Matrix{f32_at(scratch.sums), kBlockColumns, 1} : product.out;
  TileOutput to{product.start, partial, product.scale, product.columns};
  const auto add_term = [&](const Term& term, bool is_last) {
    // Blocks of equal depth, so that none is left too shallow to repay its pass over the output.
    const int64_t blocks = divide_up(term.depth, kBlockWords * Format::kPerWord);
    const int64_t step = divide_up(divide_up(term.depth, blocks), 32) * 32;
    for (int64_t k = 0; k < term.depth; k += step) {
      if (is_last && k + step >= term.depth) to.out = product.out;
      multiply_block<Format>(term.part(0, 0, k, lesser(step, term.depth - k)), product.rows, to, scratch);
      to.start = partial;
    }
  };
  // The deep term goes first, as it has the time to hide the output's first cache misses.
  add_term(product.term, product.extra.depth == 0);
  if (product.extra.depth > 0) add_term(product.extra, true);
}

bool is_all_bf16(const Product& product) {
  const auto is_bf16 = [](const Term& term) {
    return term.a.origin.bf16 && (term.b.origin.bf16 || term.quantized.matrix != nullptr);
  };
  return is_bf16(product.term) && (product.extra.depth == 0 || is_bf16(product.extra));
}

template <bool kUsePairs>
void multiply(const Product& product, void* scratch) {
  auto& memory = *static_cast<ProductScratch*>(scratch);
  if constexpr (kUsePairs) {
    if (is_all_bf16(product)) {
      multiply_blocks<PairFormat>(product, memory);
      return;
    }
  }
  multiply_blocks<SingleFormat>(product, memory);
}

}  // namespace
}  // namespace shoal::cpu
