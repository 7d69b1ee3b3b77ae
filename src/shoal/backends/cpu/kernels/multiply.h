// Matrix products in blocks: a block of b is packed to stay in the L2 cache, and tiles of a's rows, which
// stay in L1, sweep across it. Each sum is taken in the same order however the product is divided.
#pragma once

#include "shoal/backends/cpu/kernels/packing_quantized.h"

namespace shoal::cpu {
namespace {

// A packed block takes about half of L2: 512 KB on CPUs with AVX2 only, 1 MB or more with AVX-512.
constexpr int64_t kBlockWords = 320;
// A second term this shallow joins the first one's last block, and so needs no pass over the output.
constexpr int64_t kRidingWords = 64;
constexpr int64_t kBlockColumns = kLanes == 16 ? 384 : 192;

struct ProductScratch {
  float panels[(kBlockWords + kRidingWords) * kBlockColumns];
  float rows[packed_tile_pitch(kBlockWords) * kPackedRows / kTileRows];
  float riding_rows[kRidingWords * kTileRows];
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

template <class Format, int kRows, int kVectors>
SHOAL_INLINE void finish_tile(const Vec (&sums)[kRows][kVectors], const TileOutput& to) {
  const bool narrows = to.out.origin.bf16;
  if (to.columns < kVectors * kLanes || to.start.origin.bf16 || (narrows && Format::kPerWord == 1)) {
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
  SHOAL_UNROLL
  for (int row = 0; row < kRows; ++row) {
    SHOAL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vec before =
          start != nullptr ? read<Vec>(start + row * local.start.row_stride + v * kLanes) : Vec{};
      const Vec value = sums[row][v] * local.scale + before;
      const int64_t index = row * local.out.row_stride + v * kLanes;
      if constexpr (Format::kPerWord == 2) {
        if (narrows) {
          write(static_cast<uint16_t*>(local.out.origin.data) + index, Format::narrow(value));
          continue;
        }
      }
      write(static_cast<float*>(local.out.origin.data) + index, value);
    }
  }
}

// The words of a tile's rows; the second part, which may be empty, goes on where the first ends.
using TileDepth = TileRows[2];

template <class Format, int kRows, int kVectors>
void multiply_tile(const TileDepth& parts, const float* panel, int64_t panel_step, const TileOutput& to) {
  Vec sums[kRows][kVectors];
  SHOAL_UNROLL
  for (int row = 0; row < kRows; ++row) {
    SHOAL_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[row][v] = Vec{};
  }
#pragma GCC unroll 1
  for (const TileRows& part : parts) {
    const Word* a = part.words;
    const int64_t row_stride = part.row_stride;
    const int64_t word_stride = part.word_stride;
#pragma GCC unroll 2
    for (int64_t left = part.count; left > 0; --left, a += word_stride, panel += panel_step) {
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
  }
  finish_tile<Format>(sums, to);
}

using TileFunction = void (*)(const TileDepth&, const float*, int64_t, const TileOutput&);

template <class Format, size_t... kIndex>
SHOAL_INLINE TileFunction tile_function(int64_t rows, int64_t columns,
                                        std::index_sequence<kIndex...> /*tiles*/) {
  static constexpr TileFunction kTiles[] = {
      multiply_tile<Format, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
  return kTiles[(rows - 1) * kTileVectors + divide_up(columns, kLanes) - 1];
}

// One tile's rows against every panel. before(out) is called as each tile begins.
template <class Format, class Before>
SHOAL_INLINE void sweep_panels(const TileDepth& a, int64_t rows, Panels b, TileOutput to,
                               const Before& before) {
  for (int64_t left = to.columns; left > 0; left -= kTileColumns, b.origin += b.panel_stride) {
    to.columns = lesser(left, kTileColumns);
    before(to.out);
    tile_function<Format>(rows, to.columns, std::make_index_sequence<kTileRows * kTileVectors>{})(
        a, b.origin, b.word_stride, to);
    to.start.origin = to.start.origin + kTileColumns;
    to.out.origin = to.out.origin + kTileColumns;
  }
}

// For operands that are words already, and in the cache. `next` advances with each tile.
template <class Format>
void multiply_words(const TileRows& a, int64_t rows, const Panels& b, const TileOutput& to, Lookahead& next) {
  for (int64_t row = 0; row < rows; row += kTileRows) {
    const TileDepth parts = {{a.words + row * a.row_stride, a.row_stride, a.word_stride, a.count}};
    sweep_panels<Format>(parts, lesser(kTileRows, rows - row), b,
                         {to.start.from(row), to.out.from(row), to.scale, to.columns},
                         [&](const Matrix&) SHOAL_INLINE_LAMBDA { next.advance(); });
  }
}

// A term no deeper than one block, and perhaps a shallow one with a row-major a that rides along.
struct Block {
  Term term;
  Term riding;
  int64_t rows;
  int64_t columns;
};

// Blocks are of equal depth, so that none is left too shallow to repay its pass over the output.
template <class Format>
Block block_at(const Product& product, const Term& term, int64_t k) {
  const int64_t blocks = divide_up(term.depth, kBlockWords * Format::kPerWord);
  const int64_t step = divide_up(divide_up(term.depth, blocks), 32) * 32;
  return {term.part(0, 0, k, lesser(step, term.depth - k)), {}, product.rows, product.columns};
}

template <class Format>
Panels pack_b(const Block& block, float* room) {
  const Term& term = block.term;
  const int64_t words = divide_up(term.depth, Format::kPerWord);
  const Panels panels = dense_panels(room, words + divide_up(block.riding.depth, Format::kPerWord));
  if (term.quantized.matrix != nullptr) {
    pack_quantized<Format>(term.quantized, term.depth, block.columns, panels);
  } else {
    pack_columns<Format>(term.b, term.depth, block.columns, panels);
  }
  if (block.riding.depth > 0)
    pack_columns<Format>(block.riding.b, block.riding.depth, block.columns, panels.from(words));
  return panels;
}

// `next` has no depth if nothing is known to follow.
template <class Format>
void multiply_block(const Block& block, const Block& next, const TileOutput& to, ProductScratch& scratch) {
  const Term& term = block.term;
  const Panels panels = pack_b<Format>(block, scratch.panels);
  const int64_t words = divide_up(term.depth, Format::kPerWord);
  const int64_t tiles_across = divide_up(block.columns, kTileColumns);
  const bool row_major = term.a.column_stride == 1;
  const int64_t band = row_major ? kTileRows : kPackedRows;
  Lookahead next_b(next.term.b, next.term.depth, next.columns,
                   divide_up(block.rows, kTileRows) * tiles_across);
  for (int64_t first = 0; first < block.rows; first += band) {
    const int64_t rows = lesser(band, block.rows - first);
    const int64_t tiles = divide_up(rows, kTileRows) * tiles_across;
    Lookahead next_a =
        first + band < block.rows
            ? Lookahead(term.a.from(first + band), lesser(band, block.rows - first - band), term.depth, tiles)
            : Lookahead(next.term.a, lesser(band, next.rows), next.term.depth, tiles);
    if (!row_major) pack_transposed_rows<Format>(term.a.from(first), rows, term.depth, scratch.rows);
    for (int64_t row = first; row < first + rows; row += kTileRows) {
      const int64_t tile_rows = lesser(kTileRows, block.rows - row);
      const float* packed = scratch.rows + (row - first) / kTileRows * packed_tile_pitch(words);
      TileDepth a{row_major ? words_of_rows<Format>(term.a.from(row), tile_rows, term.depth, scratch.rows)
                            : TileRows{reinterpret_cast<const Word*>(packed), 1, kPackedTileStride, words}};
      if (block.riding.depth > 0)
        a[1] = words_of_rows<Format>(block.riding.a.from(row), tile_rows, block.riding.depth,
                                     scratch.riding_rows);
      sweep_panels<Format>(a, tile_rows, panels, {to.start.from(row), to.out.from(row), to.scale, to.columns},
                           [&](const Matrix& out) SHOAL_INLINE_LAMBDA {
                             for (int64_t i = 0; i < tile_rows; ++i) prefetch(out.at(i), kTileColumns);
                             next_a.advance();
                             next_b.advance();
                           });
    }
  }
}

template <class Format>
void multiply_blocks(const Product& product, const Product* next, ProductScratch& scratch) {
  const Matrix partial =
      product.out.origin.bf16 ? Matrix{f32_at(scratch.sums), kBlockColumns, 1} : product.out;
  const Block after = next != nullptr ? block_at<Format>(*next, next->term, 0) : Block{};
  TileOutput to{product.start, partial, product.scale, product.columns};
  const auto add_term = [&](const Term& term, const Term& riding, bool is_last) {
    for (int64_t k = 0; k < term.depth; to.start = partial) {
      Block block = block_at<Format>(product, term, k);
      k += block.term.depth;
      if (k == term.depth) block.riding = riding;
      if (k == term.depth && is_last) to.out = product.out;
      multiply_block<Format>(block, k < term.depth ? block_at<Format>(product, term, k) : after, to, scratch);
    }
  };
  const Term& extra = product.extra;
  if (extra.depth == 0 || (extra.depth <= kRidingWords * Format::kPerWord && extra.a.column_stride == 1)) {
    add_term(product.term, extra, true);
    return;
  }
  // The deep term goes first, as it has the time to hide the output's first cache misses.
  add_term(product.term, {}, false);
  add_term(extra, {}, true);
}

bool is_all_bf16(const Product& product) {
  const auto is_bf16 = [](const Term& term) {
    return term.a.origin.bf16 && (term.b.origin.bf16 || term.quantized.matrix != nullptr);
  };
  return is_bf16(product.term) && (product.extra.depth == 0 || is_bf16(product.extra));
}

template <bool kUsePairs>
void multiply(const Product& product, const Product* next, void* scratch) {
  auto& memory = *static_cast<ProductScratch*>(scratch);
  if constexpr (kUsePairs) {
    if (is_all_bf16(product)) {
      multiply_blocks<PairFormat>(product, next, memory);
      return;
    }
  }
  multiply_blocks<SingleFormat>(product, next, memory);
}

}  // namespace
}  // namespace shoal::cpu
