// Products with quantised weights, on integer dot products. Each lane holds one output column, so nothing is
// summed across lanes and the same tile serves one row or many.
#pragma once

#include "shoal/backends/cpu/kernels/multiply.h"
#include "shoal/backends/cpu/kernels/quantize.h"

namespace shoal::cpu {
namespace {

// Few enough for the integer sums and a row of weights to stay in registers.
constexpr int64_t kIntegerTileRows = 4;

// How one vector of packed weights becomes operands, and how an operand meets a word of activations.
template <int kBits>
struct IntegerDot {
  using HalfWords [[gnu::vector_size(4 * kLanes)]] = uint16_t;
  static constexpr int kLoads = kQuantizedGroup * kBits / 32;
  static constexpr int kOperands = kBits == 4 || kWideInputs<kBits> ? 2 : 1;

  SHOAL_INLINE static Words operand(Words packed, int which) {
    if constexpr (kOperands == 1) return packed;
    if (kBits == 8 && which == 1)
      return __builtin_bit_cast(Words, __builtin_bit_cast(HalfWords, packed) >> 8);
    return (packed >> (which * kBits)) & (kBits == 4 ? 0x0f0f0f0fU : 0x00ff00ffU);
  }

#ifdef SHOAL_AVX2_INTEGERS
  SHOAL_INLINE static Words add(Words sums, Words weights, Words inputs) {
    const auto w = __builtin_bit_cast(__m256i, weights);
    const auto x = __builtin_bit_cast(__m256i, inputs);
    const auto so_far = __builtin_bit_cast(__m256i, sums);
    // A whole group of 4-bit products fits in 16 bits: 16 * 15 * 127 < 32768.
    __m256i total = kBits == 8 ? _mm256_add_epi32(so_far, _mm256_madd_epi16(w, x))
                               : _mm256_add_epi16(so_far, _mm256_maddubs_epi16(w, x));
    // GCC would otherwise regroup these sums, and spill the products that it then keeps alive.
    asm("" : "+x"(total));
    return __builtin_bit_cast(Words, total);
  }
  SHOAL_INLINE static Ints total(Words sums) {
    if constexpr (kBits == 8) return as_ints(sums);
    return __builtin_bit_cast(Ints,
                              _mm256_madd_epi16(__builtin_bit_cast(__m256i, sums), _mm256_set1_epi16(1)));
  }
#else
  // Unsigned bytes of the weights times signed bytes of the inputs, four to a lane.
  SHOAL_INLINE static Words add(Words sums, Words weights, Words inputs) {
#if SHOAL_LANES == 16 && defined(__AVX512VNNI__)
    return __builtin_bit_cast(
        Words, _mm512_dpbusd_epi32(__builtin_bit_cast(__m512i, sums), __builtin_bit_cast(__m512i, weights),
                                   __builtin_bit_cast(__m512i, inputs)));
#else
    using Shorts [[gnu::vector_size(4 * kLanes)]] = int16_t;
    for (int byte = 0; byte < 2; ++byte) {
      const auto w = __builtin_bit_cast(Shorts, (weights >> (8 * byte)) & 0x00ff00ffU);
      const auto x = __builtin_bit_cast(Shorts, inputs << (8 - 8 * byte)) >> 8;
      const auto products = __builtin_bit_cast(Words, w * x);
      sums += __builtin_bit_cast(Words, (as_ints(products << 16) >> 16) + (as_ints(products) >> 16));
    }
    return sums;
#endif
  }
  SHOAL_INLINE static Ints total(Words sums) { return as_ints(sums); }
#endif
};

// The weights of one tile's columns, and the activations of its rows.
template <int kBits>
struct IntegerTile {
  const uint8_t* levels[kTileVectors];
  const uint16_t* codes[kTileVectors];
  const char* inputs;
  int64_t input_stride;
  int64_t groups;

  SHOAL_INLINE const InputGroup<kBits>& input(int64_t row, int64_t group) const {
    return reinterpret_cast<const InputGroup<kBits>*>(inputs + row * input_stride)[group];
  }
};

template <int kBits, int kRows>
SHOAL_INLINE void add_group(const IntegerTile<kBits>& tile, int64_t group, Vec* results) {
  using Dot = IntegerDot<kBits>;
  constexpr int64_t kGroupBytes = kQuantizedPanel * kQuantizedGroup * kBits / 8;
  Words sums[kRows][kTileVectors];
  SHOAL_UNROLL
  for (int i = 0; i < kRows * kTileVectors; ++i) sums[i / kTileVectors][i % kTileVectors] = Words{};
  SHOAL_UNROLL
  for (int step = 0; step < Dot::kLoads * Dot::kOperands; ++step) {
    Words weights[kTileVectors];
    SHOAL_UNROLL
    for (int v = 0; v < kTileVectors; ++v) {
      const uint8_t* packed =
          tile.levels[v] + group * kGroupBytes + step / Dot::kOperands * kQuantizedPanel * 4;
      // Far enough ahead to cover the latency of main memory, and to cross into the next panel.
      constexpr uintptr_t kAhead = 2048;
      if (step % Dot::kOperands == 0 && v * kLanes % kQuantizedPanel == 0) {
        __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(packed) + kAhead));
      }
      weights[v] = Dot::operand(read<Words>(packed), step % Dot::kOperands);
    }
    SHOAL_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Words inputs = tile.input(row, group).words[step] + Words{};
      SHOAL_UNROLL
      for (int v = 0; v < kTileVectors; ++v) sums[row][v] = Dot::add(sums[row][v], weights[v], inputs);
    }
  }
  SHOAL_UNROLL
  for (int v = 0; v < kTileVectors; ++v) {
    const Words code = zero_extend(read<Halves>(tile.codes[v] + group * kQuantizedPanel));
    const Vec scale = scale_of(code);
    const Vec zero_point = zero_point_of<kBits>(code);
    SHOAL_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const InputGroup<kBits>& input = tile.input(row, group);
      results[row * kTileVectors + v] +=
          (to_floats(Dot::total(sums[row][v])) * input.scale - zero_point * input.sum) * scale;
    }
  }
}

// Not inlined, so that the f32 results live in memory and leave the registers to the integer sums.
template <int kBits, int kRows>
[[gnu::noinline]] void add_groups(const IntegerTile<kBits>& tile, Vec* __restrict results) {
  SHOAL_UNROLL
  for (int i = 0; i < kRows * kTileVectors; ++i) results[i] = Vec{};
  for (int64_t group = 0; group < tile.groups; ++group) add_group<kBits, kRows>(tile, group, results);
}

template <int kBits>
void multiply_by_integers(const QuantizedProduct& product) {
  constexpr decltype(&add_groups<kBits, 1>) kByRows[kIntegerTileRows] = {
      add_groups<kBits, 1>, add_groups<kBits, 2>, add_groups<kBits, 3>, add_groups<kBits, 4>};
  const QuantizedMatrix& weights = product.weights;
  const int64_t end = product.first_column + product.columns;
  for (int64_t column = product.first_column; column < end; column += kTileColumns) {
    IntegerTile<kBits> tile{.input_stride = weights.groups * kQuantizedInputBytes, .groups = weights.groups};
    for (int64_t v = 0; v < kTileVectors; ++v) {
      // Vectors past the end repeat the first, and are not stored.
      const int64_t at = column + v * kLanes < end ? column + v * kLanes : column;
      tile.levels[v] = weights.levels_of(at, 0);
      tile.codes[v] = weights.codes_of(at, 0);
    }
    for (int64_t row = 0; row < product.rows; row += kIntegerTileRows) {
      const int64_t rows = lesser(kIntegerTileRows, product.rows - row);
      Vec results[kIntegerTileRows * kTileVectors];
      tile.inputs = product.inputs + row * tile.input_stride;
      kByRows[rows - 1](tile, results);
      finish_any_tile(results, rows, kTileVectors,
                      {product.start.from(row, column), product.out.from(row, column), 1,
                       lesser(kTileColumns, end - column)});
    }
  }
}

void multiply_quantized(const QuantizedProduct& product) {
  (product.weights.bits == 8 ? multiply_by_integers<8> : multiply_by_integers<4>)(product);
}

}  // namespace
}  // namespace shoal::cpu
