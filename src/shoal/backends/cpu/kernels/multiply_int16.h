// Matrix products in 16-bit integers. For each pass along the depth, all of a's rows are narrowed once; then
// a block of b is narrowed to stay in the L2 cache, and tiles of those rows sweep across it.
#pragma once

#include "shoal/backends/cpu/kernels/multiply.h"
#include "shoal/backends/cpu/kernels/narrowing.h"

namespace shoal::cpu {
namespace {

// On Zen 3 a broadcast takes one of the slots that the products need, so 4 x 3 is a tenth faster than 6 x 2.
constexpr int64_t kInt16Rows = kLanes == 16 ? 6 : 4;
constexpr int64_t kInt16Vectors = kLanes == 16 ? 4 : 3;
constexpr int64_t kInt16Columns = kInt16Vectors * kLanes;

// A pass takes two runs of the depth, each under its own scales, and a shallow one such as an adapter's.
constexpr int64_t kPassRuns = 3;
constexpr int64_t kPassWords = kScaledDepth + 32;
constexpr int64_t kRowWords = head_pitch(kPassWords);
constexpr int64_t kNarrowedRows = divide_up(kMaxProductRows + kInt16Rows, kLanes) * kLanes;

struct Int16Scratch {
  float panels[kPassWords * kBlockColumns];
  float rows[kNarrowedRows * kRowWords];
  float column_scales[kPassRuns][kBlockColumns];
  float row_scales[kPassRuns][kNarrowedRows];
};
static_assert(sizeof(Int16Scratch) <= kProductScratchBytes && kBlockColumns % kInt16Columns == 0);

struct DepthPass {
  Term runs[kPassRuns];
  int64_t ends[kPassRuns];  // in words
  int64_t count = 0;

  int64_t words() const { return count > 0 ? ends[count - 1] : 0; }
};

template <int kVectors>
SHOAL_INLINE void sum_words(const Word* a, const float* panel, int64_t words,
                            Words (&sums)[kInt16Rows][kVectors]) {
  SHOAL_UNROLL
  for (int i = 0; i < kInt16Rows * kVectors; ++i) sums[i / kVectors][i % kVectors] = Words{};
#pragma GCC unroll 2
  for (const Word* end = a + words; a < end; ++a, panel += kInt16Columns) {
    SHOAL_UNROLL
    for (int row = 0; row < kInt16Rows; ++row) {
      const Words repeated = a[row * kRowWords] + Words{};
      SHOAL_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[row][v] = settled(add_short_products(sums[row][v], repeated, read<Words>(panel + v * kLanes)));
    }
  }
}

#if SHOAL_LANES == 8 && defined(__AVX2__)
// A whole tile takes every register, and GCC would spill its sums. `words` is a multiple of kLanes.
template <>
SHOAL_INLINE void sum_words<3>(const Word* a, const float* panel, int64_t words,
                               Words (&sums)[kInt16Rows][3]) {
  // clang-format off
#ifdef __AVXVNNI__
#define SHOAL_THIRD_VECTOR "vmovdqu 96*\\word+64(%[panel]), %%ymm15\n"
#define SHOAL_ADD_WORD(first, second, third)             \
  "%{vex%} vpdpwssd %%ymm12, %%ymm14, %" #first "\n"     \
  "%{vex%} vpdpwssd %%ymm13, %%ymm14, %" #second "\n"    \
  "%{vex%} vpdpwssd %%ymm15, %%ymm14, %" #third "\n"
#else
#define SHOAL_THIRD_VECTOR ""
#define SHOAL_ADD_WORD(first, second, third)             \
  "vpmaddwd %%ymm12, %%ymm14, %%ymm15\n"                 \
  "vpaddd %%ymm15, %" #first ", %" #first "\n"           \
  "vpmaddwd %%ymm13, %%ymm14, %%ymm15\n"                 \
  "vpmaddwd 96*\\word+64(%[panel]), %%ymm14, %%ymm14\n"  \
  "vpaddd %%ymm15, %" #second ", %" #second "\n"         \
  "vpaddd %%ymm14, %" #third ", %" #third "\n"
#endif
#define SHOAL_ADD_ROW(row, first, second, third) \
  "vbroadcastss %c[pitch]*" #row "+4*\\word(%[a]), %%ymm14\n" SHOAL_ADD_WORD(first, second, third)
  asm(".irp sum, %0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11\n"
      "vpxor \\sum, \\sum, \\sum\n"
      ".endr\n"
      ".p2align 5\n"
      "1:\n"
      ".irp word, 0, 1, 2, 3, 4, 5, 6, 7\n"
      "vmovdqu 96*\\word(%[panel]), %%ymm12\n"
      "vmovdqu 96*\\word+32(%[panel]), %%ymm13\n"
      SHOAL_THIRD_VECTOR
      SHOAL_ADD_ROW(0, 0, 1, 2) SHOAL_ADD_ROW(1, 3, 4, 5) SHOAL_ADD_ROW(2, 6, 7, 8) SHOAL_ADD_ROW(3, 9, 10, 11)
      ".endr\n"
      "add $32, %[a]\n"
      "add $768, %[panel]\n"
      "sub $8, %[words]\n"
      "jg 1b"
      : "=x"(sums[0][0]), "=x"(sums[0][1]), "=x"(sums[0][2]), "=x"(sums[1][0]), "=x"(sums[1][1]), "=x"(sums[1][2]),
        "=x"(sums[2][0]), "=x"(sums[2][1]), "=x"(sums[2][2]), "=x"(sums[3][0]), "=x"(sums[3][1]), "=x"(sums[3][2]),
        [a] "+r"(a), [panel] "+r"(panel), [words] "+r"(words)
      : [pitch] "i"(4 * kRowWords)
      : "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
  // clang-format on
}
#endif

struct Int16Tile {
  const float* rows;
  const float* panel;
  int64_t words;
  const float* row_scales;
  const float* column_scales;
};

// out = start + the scaled sums, over whole vectors. Without a start it counts as zeros.
template <int kVectors>
[[gnu::noinline]] void multiply_int16_tile(const Int16Tile& tile, const float* start, int64_t start_stride,
                                           float* out, int64_t out_stride) {
  Words sums[kInt16Rows][kVectors];
  sum_words(reinterpret_cast<const Word*>(tile.rows), tile.panel, tile.words, sums);
  const float* row_scales = tile.row_scales;
  const float* column_scales = tile.column_scales;
  SHOAL_UNROLL
  for (int row = 0; row < kInt16Rows; ++row) {
    SHOAL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Vec before = start != nullptr ? read<Vec>(start + row * start_stride + v * kLanes) : Vec{};
      const Vec scales = read<Vec>(column_scales + v * kLanes) * row_scales[row];
      write(out + row * out_stride + v * kLanes, to_floats(as_ints(sums[row][v])) * scales + before);
    }
  }
}

// Adds the pass's runs to one tile, while that is in the cache. A tile at an edge goes through a whole one.
SHOAL_INLINE void add_runs(const DepthPass& pass, const Int16Scratch& scratch, int64_t row, int64_t rows,
                           int64_t column, const TileOutput& to) {
  constexpr decltype(&multiply_int16_tile<1>) kByVectors[] = {multiply_int16_tile<1>, multiply_int16_tile<2>,
                                                              multiply_int16_tile<3>,
                                                              multiply_int16_tile<kInt16Vectors>};
  Vec spare[kInt16Rows * kInt16Vectors];
  const bool is_whole = rows == kInt16Rows && to.columns % kLanes == 0 && !to.start.origin.bf16;
  const Matrix out = is_whole ? to.out : Matrix{{spare, false}, kInt16Columns, 1};
  Matrix start = to.start;
  for (int64_t i = 0; !is_whole && i < kInt16Rows * kInt16Vectors; ++i) {
    const int64_t first = i % kInt16Vectors * kLanes;
    const bool has_start = to.start.origin && i / kInt16Vectors < rows && first < to.columns;
    spare[i] =
        has_start ? load(to.start.at(i / kInt16Vectors), first, lesser(kLanes, to.columns - first)) : Vec{};
    start = out;
  }
  for (int64_t run = 0, word = 0; run < pass.count; word = pass.ends[run++], start = out) {
    kByVectors[divide_up(to.columns, kLanes) - 1](
        {scratch.rows + row * kRowWords + word, scratch.panels + column * pass.words() + word * kInt16Columns,
         pass.ends[run] - word, scratch.row_scales[run] + row, scratch.column_scales[run] + column},
        static_cast<const float*>(start.origin.data), start.row_stride, static_cast<float*>(out.origin.data),
        out.row_stride);
  }
  if (!is_whole) finish_any_tile(spare, rows, kInt16Vectors, {{}, to.out, 1, to.columns});
}

[[gnu::noinline]] void narrow_rows(const Term& run, int64_t rows, float* words, float* scales) {
  narrow_lines<true>(run.a, rows, run.depth, scales,
                     [=](int64_t word, int64_t row, const Vec* square) SHOAL_INLINE_LAMBDA {
                       SHOAL_UNROLL
                       for (int64_t i = 0; i < kLanes; ++i)
                         write(words + (row + i) * kRowWords + word, square[i]);
                     });
}

// Each panel has `panel_words` words.
[[gnu::noinline]] void narrow_columns(const Term& run, int64_t columns, float* panels, int64_t panel_words,
                                      float* scales) {
  narrow_lines<false>(run.b.transposed(), columns, run.depth, scales,
                      [=](uint64_t word, uint64_t column, const Vec* square) SHOAL_INLINE_LAMBDA {
                        float* to = panels + (column / kInt16Columns * panel_words + word) * kInt16Columns +
                                    column % kInt16Columns;
                        SHOAL_UNROLL
                        for (int64_t i = 0; i < kLanes; ++i) write(to + i * kInt16Columns, square[i]);
                      });
}

void multiply_pass(const Product& product, const DepthPass& pass, const Matrix& start,
                   Int16Scratch& scratch) {
  const int64_t rows = product.rows;
  for (int64_t run = 0, word = 0; run < pass.count; word = pass.ends[run++]) {
    float* scales = scratch.row_scales[run];
    narrow_rows(pass.runs[run], rows, scratch.rows + word, scales);
    for (int64_t row = 0; row < rows + kInt16Rows; ++row)
      scales[row] = row < rows ? scales[row] * product.scale : 0;
  }
  const int64_t width =
      divide_up(divide_up(product.columns, divide_up(product.columns, kBlockColumns)), kInt16Columns) *
      kInt16Columns;
  for (int64_t first = 0; first < product.columns; first += width) {
    const int64_t columns = lesser(width, product.columns - first);
    for (int64_t run = 0, word = 0; run < pass.count; word = pass.ends[run++]) {
      narrow_columns(pass.runs[run].part(0, first, 0, pass.runs[run].depth), columns,
                     scratch.panels + word * kInt16Columns, pass.words(), scratch.column_scales[run]);
    }
    const int64_t tiles = divide_up(columns, kInt16Columns);
    for (int64_t row = 0; row < rows; row += kInt16Rows) {
      const int64_t next_rows = lesser(kInt16Rows, rows - row - kInt16Rows);
      Lookahead next_a({f32_at(scratch.rows + (row + kInt16Rows) * kRowWords), kRowWords, 1}, next_rows,
                       pass.words(), tiles);
      for (int64_t column = 0; column < columns; column += kInt16Columns) {
        for (int64_t i = 0; i < next_rows; ++i)
          prefetch(product.out.at(row + kInt16Rows + i, first + column), kInt16Columns);
        next_a.advance();
        add_runs(pass, scratch, row, lesser(kInt16Rows, rows - row), column,
                 {start.from(row, first + column), product.out.from(row, first + column), 1,
                  lesser(kInt16Columns, columns - column)});
      }
    }
  }
}

void multiply_int16(const Product& product, void* scratch) {
  auto& memory = *static_cast<Int16Scratch*>(scratch);
  Matrix start = product.start;
  DepthPass pass;
  const Term* terms[] = {&product.term, &product.extra};
  for (const Term* term : terms) {
    if (term->depth == 0) continue;
    const int64_t step = divide_up(divide_up(term->depth, divide_up(term->depth, kScaledDepth)), 32) * 32;
    for (int64_t k = 0; k < term->depth; k += step) {
      const Term run = term->part(0, 0, k, lesser(step, term->depth - k));
      if (pass.count == kPassRuns || pass.words() + narrowed_words(run.depth) > kPassWords) {
        multiply_pass(product, pass, start, memory);
        start = product.out;
        pass.count = 0;
      }
      pass.runs[pass.count] = run;
      pass.ends[pass.count] = pass.words() + narrowed_words(run.depth);
      ++pass.count;
    }
  }
  multiply_pass(product, pass, start, memory);
}

}  // namespace
}  // namespace shoal::cpu
