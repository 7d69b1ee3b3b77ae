// bf16 products on Intel's AMX, whose tile registers are 16 rows of 16 words. Its b is a panel of pairs, as
// packing.h makes them. The instructions also have plain definitions, so that this is tested on any CPU.
#pragma once

#include "shoal/backends/cpu/kernels/multiply.h"

namespace shoal::cpu {
namespace {

constexpr int64_t kAmxSide = 16;
// Four registers of sums, two of a and two of b.
constexpr int64_t kAmxSquare = 2 * kAmxSide;
constexpr int64_t kAmxRowWords = head_pitch(kBlockWords);
static_assert(kLanes == kAmxSide && kBlockWords % kAmxSide == 0);

#ifdef __AMX_BF16__
// The registers are this thread's while it lasts.
class AmxRegisters {
 public:
  AmxRegisters() {
    struct alignas(64) {
      uint8_t palette = 1;
      uint8_t unused[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } shapes;
    // GCC's intrinsic declares only the first eight bytes as read.
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  ~AmxRegisters() { _tile_release(); }
  AmxRegisters(const AmxRegisters&) = delete;
  AmxRegisters& operator=(const AmxRegisters&) = delete;
};

// sums is [kAmxSquare, kAmxSquare].
void multiply_square(const float* rows, const float* panel, int64_t words, float* sums) {
  asm volatile("" : : : "memory");  // nor do those that load and store declare it
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int64_t word = 0; word < words; word += kAmxSide) {
    _tile_loadd(4, rows + word, 4 * kAmxRowWords);
    _tile_loadd(6, panel + word * kTileColumns, 4 * kTileColumns);
    _tile_dpbf16ps(0, 4, 6);
    _tile_loadd(7, panel + word * kTileColumns + kAmxSide, 4 * kTileColumns);
    _tile_dpbf16ps(1, 4, 7);
    _tile_loadd(5, rows + kAmxSide * kAmxRowWords + word, 4 * kAmxRowWords);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
  }
  _tile_stored(0, sums, 4 * kAmxSquare);
  _tile_stored(1, sums + kAmxSide, 4 * kAmxSquare);
  _tile_stored(2, sums + kAmxSide * kAmxSquare, 4 * kAmxSquare);
  _tile_stored(3, sums + kAmxSide * kAmxSquare + kAmxSide, 4 * kAmxSquare);
  asm volatile("" : : : "memory");
}
#else
struct AmxRegisters {};

void multiply_square(const float* rows, const float* panel, int64_t words, float* sums) {
  for (int64_t at = 0; at < kAmxSquare * kAmxSquare; at += kLanes) {
    const auto* row = reinterpret_cast<const Word*>(rows) + at / kAmxSquare * kAmxRowWords;
    Vec sum{};
    for (int64_t word = 0; word < words; ++word) {
      sum = PairFormat::multiply_add(as_vec(row[word] + Words{}),
                                     read<Vec>(panel + word * kTileColumns + at % kAmxSquare), sum);
    }
    write(sums + at, sum);
  }
}
#endif

// Up to kAmxSquare rows of a, as words that are kAmxRowWords apart and padded with zeros to whole registers.
void pack_amx_rows(const Matrix& a, int64_t rows, int64_t depth, float* to) {
  for (int64_t k = 0; k < depth; k += 2 * kLanes) {
    for (int64_t first = 0; first < rows; first += kLanes) {
      const int64_t lines = lesser(kLanes, rows - first);
      Vec square[kLanes] = {};
      if (a.column_stride == 1) {
        for (int64_t i = 0; i < lines; ++i)
          square[i] = PairFormat::along(a.at(first + i), k, lesser(2 * kLanes, depth - k));
      } else {
        for (int64_t at = k; at < lesser(k + 2 * kLanes, depth); at += 2)
          square[(at - k) / 2] =
              PairFormat::across(a.at(0, at), at + 1 < depth ? a.at(0, at + 1) : Floats{}, first, lines);
        transpose(square);
      }
      for (int64_t i = 0; i < kLanes; ++i) write(to + (first + i) * kAmxRowWords + k / 2, square[i]);
    }
  }
}

void multiply_amx_block(const Block& block, const TileOutput& to, ProductScratch& scratch) {
  static_assert(sizeof(scratch.rows) >= sizeof(float) * kAmxSquare * kAmxRowWords);
  const Term& term = block.term;
  const int64_t words = divide_up(term.depth, 2 * kAmxSide) * kAmxSide;
  const Panels panels = dense_panels(scratch.panels, words);
  for (int64_t column = 0; column < block.columns; column += kTileColumns) {
    for (int64_t word = divide_up(term.depth, 2); word < words; ++word)
      __builtin_memset(panels.at(word, column), 0, kTileColumns * sizeof(float));
  }
  if (term.quantized.matrix != nullptr) {
    pack_quantized<PairFormat>(term.quantized, term.depth, block.columns, panels);
  } else {
    pack_columns<PairFormat>(term.b, term.depth, block.columns, panels);
  }
  for (int64_t row = 0; row < block.rows; row += kAmxSquare) {
    const int64_t rows = lesser(kAmxSquare, block.rows - row);
    pack_amx_rows(term.a.from(row), rows, term.depth, scratch.rows);
    for (int64_t column = 0; column < block.columns; column += kAmxSquare) {
      Vec sums[kAmxSquare * kAmxSquare / kLanes];
      multiply_square(scratch.rows, panels.at(0, column), words, reinterpret_cast<float*>(sums));
      finish_any_tile(sums, rows, kAmxSquare / kLanes,
                      {to.start.from(row, column), to.out.from(row, column), to.scale,
                       lesser(kAmxSquare, block.columns - column)});
    }
  }
}

void multiply_on_amx(const Product& product, const Product* next, void* scratch) {
  auto& memory = *static_cast<ProductScratch*>(scratch);
  if (!is_all_bf16(product)) {
    multiply_blocks<SingleFormat>(product, next, memory);
    return;
  }
  [[maybe_unused]] const AmxRegisters registers{};
  const Matrix partial =
      product.out.origin.bf16 ? Matrix{f32_at(memory.sums), kBlockColumns, 1} : product.out;
  TileOutput to{product.start, partial, product.scale, product.columns};
  const Term* terms[] = {&product.term, &product.extra};
  for (const Term* term : terms) {
    for (int64_t k = 0; k < term->depth; to.start = partial) {
      const Block block = block_at<PairFormat>(product, *term, k);
      k += block.term.depth;
      if (k == term->depth && (term == &product.extra || product.extra.depth == 0)) to.out = product.out;
      multiply_amx_block(block, to, memory);
    }
  }
}

// `table`, with its bf16 products on the tiles.
constexpr Kernels with_amx(Kernels table) {
  table.multiply = multiply_on_amx;
  return table;
}

}  // namespace
}  // namespace shoal::cpu
