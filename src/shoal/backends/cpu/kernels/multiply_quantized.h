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
  static constexpr int kOperands = 8 / kBits;

  SHOAL_INLINE static Words operand(Words packed, int which) {
    return kBits == 8 ? packed : (packed >> (which * 4)) & 0x0f0f0f0fU;
  }

#ifdef SHOAL_SIGNED_BYTES
  static constexpr bool kLowers = kBits == 8;  // takes 128 off each weight
#else
  static constexpr bool kLowers = false;
#endif

#ifdef SHOAL_PAIRED_BYTES
  SHOAL_INLINE static Words add(Words sums, Words weights, Words inputs) {
    const Words pairs = byte_pair_products(weights, inputs);
    // A whole group of 4-bit products fits in 16 bits: 16 * 15 * 127 < 32768.
    return settled(kBits == 8 ? sums + sum_of_shorts(pairs) : add_shorts(sums, pairs));
  }
  SHOAL_INLINE static Ints total(Words sums) { return as_ints(kBits == 8 ? sums : sum_of_shorts(sums)); }
#else
  SHOAL_INLINE static Words add(Words sums, Words weights, Words inputs) {
    return add_byte_products(sums, kLowers ? weights ^ 0x80808080U : weights, inputs);
  }
  SHOAL_INLINE static Ints total(Words sums) { return as_ints(sums); }
#endif
};

// A group's integer sums, from weights_of(step, vector), input_of(row) and start_of(row).
template <class Dot, int kRows>
SHOAL_INLINE void sum_in_dots(const auto& weights_of, const auto& input_of, const auto& start_of,
                              Words (&sums)[kRows][kTileVectors]) {
  SHOAL_UNROLL
  for (int i = 0; i < kRows * kTileVectors; ++i)
    sums[i / kTileVectors][i % kTileVectors] = start_of(i / kTileVectors);
  SHOAL_UNROLL
  for (int step = 0; step < kQuantizedGroup / 4; ++step) {
    Words weights[kTileVectors];
    SHOAL_UNROLL
    for (int v = 0; v < kTileVectors; ++v) weights[v] = weights_of(step, v);
    SHOAL_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Words inputs = input_of(row).words[step] + Words{};
      SHOAL_UNROLL
      for (int v = 0; v < kTileVectors; ++v) sums[row][v] = Dot::add(sums[row][v], weights[v], inputs);
    }
  }
}

#ifdef SHOAL_BYTE_MATRICES
// The same sums in half the instructions. Each multiplies two steps of two columns by those of two rows.
template <int kRows>
SHOAL_INLINE void sum_in_matrices(const auto& weights_of, const auto& input_of, const auto& start_of,
                                  Words (&sums)[kRows][kTileVectors]) {
  SHOAL_UNROLL
  for (int v = 0; v < kTileVectors; ++v) {
    int32x4_t squares[kRows] = {};  // for each two rows: of the first two columns, and of the last two
    SHOAL_UNROLL
    for (int step = 0; step < kQuantizedGroup / 4; step += 2) {
      const Words first = weights_of(step, v);
      const Words second = weights_of(step + 1, v);
      const Words columns[] = {__builtin_shufflevector(first, second, 0, 4, 1, 5),
                               __builtin_shufflevector(first, second, 2, 6, 3, 7)};
      SHOAL_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const int8x16_t inputs = vcombine_s8(read<int8x8_t>(input_of(i / 2 * 2).words + step),
                                             read<int8x8_t>(input_of(i / 2 * 2 + 1).words + step));
        squares[i] = vusmmlaq_s32(squares[i], as<uint8x16_t>(columns[i % 2]), inputs);
      }
    }
    SHOAL_UNROLL
    for (int row = 0; row < kRows; row += 2) {
      sums[row][v] = start_of(row) + as<Words>(vuzp1q_s32(squares[row], squares[row + 1]));
      sums[row + 1][v] = start_of(row + 1) + as<Words>(vuzp2q_s32(squares[row], squares[row + 1]));
    }
  }
}
#endif

// The weights of one tile's columns, and the activations of its rows.
struct IntegerTile {
  const uint8_t* levels[kTileVectors];
  const uint16_t* codes[kTileVectors];
  const char* inputs;
  int64_t input_stride;
  int64_t groups;
  // While the tile reads byte i of a panel, it asks for byte ahead + i * pace / 64 of it.
  int64_t ahead;
  int64_t pace;

  SHOAL_INLINE const InputGroup* row(int64_t index) const {
    return reinterpret_cast<const InputGroup*>(inputs + index * input_stride);
  }
};

// `first_input` is the first row's; the others' follow at the tile's stride.
template <int kBits, int kRows>
SHOAL_INLINE void add_group(const IntegerTile& tile, int64_t group, const InputGroup* first_input,
                            Vec* results) {
  const auto input_of = [&](int64_t row) SHOAL_INLINE_LAMBDA -> const InputGroup& {
    return *reinterpret_cast<const InputGroup*>(reinterpret_cast<const char*>(first_input) +
                                                row * tile.input_stride);
  };
  using Dot = IntegerDot<kBits>;
  constexpr int64_t kGroupBytes = kQuantizedPanel * kQuantizedGroup * kBits / 8;
  const uint64_t ahead = tile.ahead + group * kBits * tile.pace;
  const auto weights_of = [&](int step, int v) SHOAL_INLINE_LAMBDA {
    const uint8_t* packed =
        tile.levels[v] + group * kGroupBytes + step / Dot::kOperands * kQuantizedPanel * 4;
    if (step % Dot::kOperands == 0 && v * kLanes % kQuantizedPanel == 0) {
      prefetch_past(tile.levels[v], ahead + step / Dot::kOperands * tile.pace);
      if (step == 0) prefetch_past(tile.codes[v], ahead / (2 * kBits));
    }
    return Dot::operand(read<Words>(packed), step % Dot::kOperands);
  };
  const auto start_of = [&](int row) SHOAL_INLINE_LAMBDA {
    return Words{} + (kBits == 8 && !Dot::kLowers ? input_of(row).offset : 0);
  };
  Words sums[kRows][kTileVectors];
#ifdef SHOAL_BYTE_MATRICES
  if constexpr (kRows % 2 == 0) {
    sum_in_matrices(weights_of, input_of, start_of, sums);
  } else {
    sum_in_dots<Dot>(weights_of, input_of, start_of, sums);
  }
#else
  sum_in_dots<Dot>(weights_of, input_of, start_of, sums);
#endif
  SHOAL_UNROLL
  for (int v = 0; v < kTileVectors; ++v) {
    const Words code = zero_extend(read<Halves>(tile.codes[v] + group * kQuantizedPanel));
    const Vec scale = scale_of(code);
    SHOAL_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const InputGroup& input = input_of(row);
      Vec sum = to_floats(Dot::total(sums[row][v])) * input.scale;
      if constexpr (kBits == 4) sum -= zero_point_of<4>(code) * as_vec(Words{} + input.offset);
      results[row * kTileVectors + v] += sum * scale;
    }
  }
}

// Takes the tiles a group at a time. Not inlined, so that the f32 results live in memory and leave the
// registers to the integer sums.
template <int kBits, int kRows, int kMostTiles>
[[gnu::noinline]] void add_groups(const IntegerTile* tiles, int64_t count, Vec* __restrict results) {
  if constexpr (kMostTiles == 1) count = 1;
  SHOAL_UNROLL
  for (int i = 0; i < kMostTiles * kRows * kTileVectors; ++i) results[i] = Vec{};
  for (int64_t group = 0; group < tiles->groups; ++group) {
    for (int64_t i = 0; i < count; ++i)
      add_group<kBits, kRows>(tiles[i], group, tiles->row(0) + group, results + i * kRows * kTileVectors);
  }
  for (int64_t row = 0; kBits == 8 && row < kRows; ++row) {
    const auto* found = reinterpret_cast<const int32_t*>(tiles->row(row) + tiles->groups);
    const auto* remainders = reinterpret_cast<const Remainder*>(found + 1);
    for (const Remainder* remainder = remainders; remainder < remainders + *found; ++remainder) {
      for (int64_t i = 0; i < count; ++i)
        add_group<8, 1>(tiles[i], remainder->group, &remainder->values,
                        results + (i * kRows + row) * kTileVectors);
    }
  }
}

// column_of(v) is the first column of vector v. Those past the end repeat the first, and are not stored.
template <class ColumnOf>
SHOAL_INLINE IntegerTile integer_tile(const QuantizedProduct& product, const ColumnOf& column_of) {
  const QuantizedMatrix& weights = product.weights;
  IntegerTile tile{.inputs = product.inputs,
                   .input_stride = quantized_row_bytes(weights.groups),
                   .groups = weights.groups};
  for (int64_t v = 0; v < kTileVectors; ++v) {
    const int64_t at = column_of(column_of(v) < product.first_column + product.columns ? v : 0);
    tile.levels[v] = weights.levels_of(at, 0);
    tile.codes[v] = weights.codes_of(at, 0);
  }
  return tile;
}

// For rows that one tile holds, where memory is the limit. The columns are read as kStreams long runs.
template <int kBits, int kRows>
void multiply_in_one_pass(const QuantizedProduct& product) {
  constexpr int64_t kTiles = kStreams * kQuantizedPanel / kTileColumns;
  const int64_t run = divide_up(product.columns, kStreams * kQuantizedPanel) * kQuantizedPanel;
  const int64_t end = product.first_column + product.columns;
  for (int64_t first = product.first_column; first < product.first_column + run; first += kQuantizedPanel) {
    const auto column_of = [=](int64_t v) SHOAL_INLINE_LAMBDA {
      return first + v * kLanes / kQuantizedPanel * run + v * kLanes % kQuantizedPanel;
    };
    IntegerTile tiles[kTiles];
    int64_t count = 0;
    for (; count < kTiles && column_of(count * kTileVectors) < end; ++count) {
      tiles[count] = integer_tile(product, [=](int64_t v) { return column_of(count * kTileVectors + v); });
      tiles[count].ahead = kStreamAheadBytes;
      tiles[count].pace = 64;
    }
    Vec results[kTiles * kRows * kTileVectors];
    add_groups<kBits, kRows, kTiles>(tiles, count, results);
    for (int64_t v = 0; v < count * kTileVectors && column_of(v) < end; ++v) {
      const int64_t column = column_of(v);
      finish_any_tile(
          results + v / kTileVectors * kRows * kTileVectors + v % kTileVectors, kRows, kTileVectors,
          {product.start.from(0, column), product.out.from(0, column), 1, lesser(kLanes, end - column)});
    }
  }
}

template <int kBits, int kRows>
void multiply_integer_tile(const IntegerTile& tile, const TileOutput& to) {
  Vec results[kRows][kTileVectors];
  add_groups<kBits, kRows, 1>(&tile, 1, &results[0][0]);
  finish_tile<SingleFormat>(results, to);
}

// Each pass over some columns fetches its share of the next ones, so that memory is never idle.
template <int kBits>
void multiply_in_passes(const QuantizedProduct& product) {
  constexpr decltype(&multiply_integer_tile<kBits, 1>) kByRows[kIntegerTileRows] = {
      multiply_integer_tile<kBits, 1>, multiply_integer_tile<kBits, 2>, multiply_integer_tile<kBits, 3>,
      multiply_integer_tile<kBits, 4>};
  const int64_t end = product.first_column + product.columns;
  const int64_t passes = divide_up(product.rows, kIntegerTileRows);
  const int64_t panel_bytes = product.weights.groups * kBits * 64;
  const int64_t share = divide_up(panel_bytes, passes);
  for (int64_t column = product.first_column; column < end; column += kTileColumns) {
    IntegerTile tile = integer_tile(product, [=](int64_t v) { return column + v * kLanes; });
    tile.ahead = divide_up(kTileColumns, kQuantizedPanel) * panel_bytes;
    tile.pace = divide_up(64, passes);
    for (int64_t row = 0; row < product.rows; row += kIntegerTileRows, tile.ahead += share) {
      tile.inputs = product.inputs + row * tile.input_stride;
      kByRows[lesser(kIntegerTileRows, product.rows - row) - 1](
          tile, {product.start.from(row, column), product.out.from(row, column), 1,
                 lesser(kTileColumns, end - column)});
    }
  }
}

template <int kBits>
void multiply_by_integers(const QuantizedProduct& product) {
  constexpr decltype(&multiply_in_passes<kBits>) kByRows[kIntegerTileRows + 1] = {
      multiply_in_one_pass<kBits, 1>, multiply_in_one_pass<kBits, 2>, multiply_in_one_pass<kBits, 3>,
      multiply_in_one_pass<kBits, 4>, multiply_in_passes<kBits>};
  kByRows[lesser(product.rows - 1, kIntegerTileRows)](product);
}

}  // namespace
}  // namespace shoal::cpu
