// Reading a quantised weight the other way round, for the product that takes a gradient back through it.
#pragma once

#include "shoal/backends/cpu/kernels/open_blocks.h"
#include "shoal/backends/cpu/kernels/packing.h"

namespace shoal::cpu {
namespace {

// As open_square, for any quantised weight.
SHOAL_INLINE void dequantize_lanes(const QuantizedMatrix& from, int64_t output, int64_t input, Vec* square) {
  if (from.format >= 0) {
    open_square(from, output, input, square);
    return;
  }
  const int64_t group = input / kQuantizedGroup;
  const Words code = zero_extend(read<Halves>(from.codes_of(output, group)));
  const Vec scale = scale_of(code);
  const Vec zero_point = from.bits == 8 ? zero_point_of<8>(code) : zero_point_of<4>(code);
  const uint8_t* levels = from.levels_of(output, group);
  const uint32_t mask = (1U << from.bits) - 1;
  SHOAL_UNROLL
  for (int64_t i = 0; i < kLanes; i += 4) {
    const int64_t four = (input % kQuantizedGroup + i) / 4;
    const Words packed = from.bits == 8
                             ? read<Words>(levels + four * kQuantizedPanel * 4)
                             : read<Words>(levels + four / 2 * kQuantizedPanel * 4) >> (four % 2 * 4);
    SHOAL_UNROLL
    for (int64_t byte = 0; byte < 4; ++byte) {
      square[i + byte] = (to_floats(as_ints((packed >> (8 * byte)) & mask)) - zero_point) * scale;
    }
  }
}

// Turned, so that square[i] has the weights of output `output + i`.
SHOAL_INLINE void dequantize_square(const QuantizedMatrix& from, int64_t output, int64_t input, Vec* square) {
  dequantize_lanes(from, output, input, square);
  transpose(square);
}

void dequantize_column(const QuantizedMatrix& from, int64_t column, int64_t depth, Floats out) {
  for_each_vector(depth, [&](int64_t input, int64_t count) {
    Vec square[kLanes];
    dequantize_lanes(from, column - column % kLanes, input, square);
    Vec own;
    for (int64_t i = 0; i < kLanes; ++i) own[i] = square[i][column % kLanes];
    store(out, input, count, own);
  });
}

// As pack_columns. The weight is stored padded to whole groups both ways, so whole squares can be read.
template <class Format>
void pack_quantized(const QuantizedBlock& b, int64_t depth, int64_t columns, const Panels panels) {
  const QuantizedMatrix from = *b.matrix;
  for (int64_t k = 0; k < depth; k += kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      Vec square[kLanes];
      dequantize_square(from, b.output + k, b.input + column, square);
      for (int64_t line = 0; line < lesser(kLanes, depth - k); line += Format::kPerWord) {
        Vec value = square[line];
        if constexpr (Format::kPerWord == 2)
          value = Format::words_of(Format::narrow(value), Format::narrow(square[line + 1]));
        write(panels.at((k + line) / Format::kPerWord, column), value);
      }
    }
  }
}

void quantize_turned_panel(const QuantizedBlock& from, const QuantizedMatrix& to, int64_t panel) {
  for (int64_t group = 0; group < to.groups; ++group) {
    for (int64_t column = panel * kQuantizedPanel; column < (panel + 1) * kQuantizedPanel; column += kLanes) {
      WeightGroup turned;
      for (int64_t k = 0; k < kQuantizedGroup; k += kLanes)
        dequantize_square(*from.matrix, from.output + group * kQuantizedGroup + k, column, turned.values + k);
      quantize_weight_group<8>(turned, to.levels_of(column, group), to.codes_of(column, group));
    }
  }
}

}  // namespace
}  // namespace shoal::cpu
