// Products with weights in the formats of tensor/block_format.h, on the integer dot products of
// multiply_quantized.h. A few rows are multiplied as each group is opened; more share groups that were opened
// into the first cache. Both add the same terms in the same order.
#pragma once

#include "shoal/backends/cpu/kernels/multiply_quantized.h"
#include "shoal/backends/cpu/kernels/open_blocks.h"

namespace shoal::cpu {
namespace {

// The IntegerDot that a format's levels need. Only AVX2 has two.
constexpr int dot_bits(const BlockFormat& format) {
#ifdef SHOAL_AVX2_INTEGERS
  if (format.bits <= 4 && !format.has_table) return 4;
#endif
  static_cast<void>(format);
  return 8;
}

// Where runs are half a group, a row's groups are followed by the sum of each one's first half.
void quantize_block_inputs(Floats x, int64_t depth, const BlockFormat& format, void* row) {
  (format.zero == 128 ? quantize_input_row<8, true> : quantize_input_row<4>)(x, depth, row);
  if (format.run == kQuantizedGroup) return;
  const int64_t count = depth / kQuantizedGroup;
  auto* groups = static_cast<InputGroup*>(row);
  for (int64_t group = 0; group < count; ++group) {
    int32_t sum = 0;
    for (int i = 0; i < kQuantizedGroup / 2; ++i)
      sum += reinterpret_cast<const int8_t*>(groups[group].words)[i];
    reinterpret_cast<float*>(groups + count)[group] = static_cast<float>(sum) * groups[group].scale;
  }
}
static_assert(quantized_row_bytes(4) >= 4 * (sizeof(InputGroup) + sizeof(float)));

struct BlockInputs {
  const char* rows;
  int64_t stride;
  int64_t groups;

  SHOAL_INLINE const InputGroup& at(int64_t row, int64_t group) const {
    return reinterpret_cast<const InputGroup*>(rows + row * stride)[group];
  }
  template <int kRuns>
  SHOAL_INLINE float sum_of_run(int64_t row, int64_t group, int run) const {
    const auto all = __builtin_bit_cast(float, at(row, group).offset);
    if constexpr (kRuns == 1) return all;
    const float first = reinterpret_cast<const float*>(&at(row, groups))[group];
    return run == 0 ? first : all - first;
  }
};

// results is [kRows, kVectors].
template <int kDotBits, int kRuns, int kRows, int kVectors>
SHOAL_INLINE void add_open_group(const OpenGroup* open, const BlockInputs& inputs, int64_t group,
                                 Vec* results) {
  using Dot = IntegerDot<kDotBits>;
  SHOAL_UNROLL
  for (int run = 0; run < kRuns; ++run) {
    Words sums[kRows * kVectors];
    SHOAL_UNROLL
    for (Words& sum : sums) sum = Words{};
    SHOAL_UNROLL
    for (int step = run * kGroupSteps / kRuns; step < (run + 1) * kGroupSteps / kRuns; ++step) {
      SHOAL_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Words four = inputs.at(row, group).words[step] + Words{};
        SHOAL_UNROLL
        for (int v = 0; v < kVectors; ++v)
          sums[row * kVectors + v] = Dot::add(sums[row * kVectors + v], open[v].levels[step], four);
      }
    }
    SHOAL_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const OpenGroup& own = open[i % kVectors];
      const Vec scaled = to_floats(Dot::total(sums[i])) * inputs.at(i / kVectors, group).scale;
      const Vec with_levels = results[i] + scaled * own.scales[run];
      results[i] = with_levels - own.offsets[run] * inputs.sum_of_run<kRuns>(i / kVectors, group, run);
    }
  }
}

SHOAL_INLINE BlockInputs inputs_of(const QuantizedProduct& product, int64_t row) {
  const int64_t stride = quantized_row_bytes(product.weights.groups);
  return {product.inputs + row * stride, stride, product.weights.groups};
}

// For a few rows, where memory is the limit. The columns are read as kStreams long runs.
template <size_t kIndex>
void multiply_while_opening(const QuantizedProduct& product) {
  constexpr const BlockFormat& kFormat = kBlockFormats[kIndex];
  constexpr int64_t kVectors = kStreams * kQuantizedPanel / kLanes;
  constexpr int64_t kAhead = divide_up(kStreamAheadBytes, kFormat.bits * kPanelBytes);
  const int64_t run = divide_up(product.columns, kStreams * kQuantizedPanel) * kQuantizedPanel;
  const int64_t end = product.first_column + product.columns;
  const int64_t rows = product.rows;
  const BlockInputs inputs = inputs_of(product, 0);
  for (int64_t first = product.first_column; first < product.first_column + run; first += kQuantizedPanel) {
    const auto column_of = [=](int64_t v) SHOAL_INLINE_LAMBDA {
      return first + v * kLanes / kQuantizedPanel * run + v * kLanes % kQuantizedPanel;
    };
    BlockColumns columns[kVectors];
    Vec results[kVectors * kIntegerTileRows];
    int64_t count = 0;
    for (; count < kVectors && column_of(count) < end; ++count)
      columns[count] = {product.weights, column_of(count), kFormat};
    for (int64_t i = 0; i < count * rows; ++i) results[i] = Vec{};
    for (int64_t group = 0; group < inputs.groups; ++group) {
      for (int64_t v = 0; v < count; ++v) {
        OpenGroup open;
        open_group<kIndex>(columns[v], group, kAhead, open);
        for (int64_t row = 0; row < rows; ++row) {
          add_open_group<dot_bits(kFormat), kQuantizedGroup / kFormat.run, 1, 1>(
              &open, {inputs.rows + row * inputs.stride, 0, inputs.groups}, group, results + v * rows + row);
        }
      }
    }
    for (int64_t v = 0; v < count; ++v) {
      const int64_t column = column_of(v);
      finish_any_tile(
          results + v * rows, rows, 1,
          {product.start.from(0, column), product.out.from(0, column), 1, lesser(kLanes, end - column)});
    }
  }
}

// Not inlined, so that the f32 results live in memory and leave the registers to the integer sums.
template <int kDotBits, int kRuns, int kRows>
[[gnu::noinline]] void add_open_groups(const OpenGroup* open, const BlockInputs inputs, int64_t first,
                                       int64_t count, Vec* results) {
  for (int64_t i = 0; i < count; ++i)
    add_open_group<kDotBits, kRuns, kRows, kTileVectors>(open + i * kTileVectors, inputs, first + i, results);
}

template <int kDotBits, int kRuns>
void multiply_opened(const QuantizedProduct& product) {
  // With the results, they fill most of the first cache.
  constexpr int64_t kOpenGroups = 4;
  const QuantizedMatrix& weights = product.weights;
  const GroupOpener opener = opener_of(weights.format);
  const int64_t end = product.first_column + product.columns;
  for (int64_t column = product.first_column; column < end; column += kTileColumns) {
    Vec results[kMaxQuantizedRows * kTileVectors];
    for (int64_t i = 0; i < product.rows * kTileVectors; ++i) results[i] = Vec{};
    for (int64_t first = 0; first < weights.groups; first += kOpenGroups) {
      const int64_t count = lesser(kOpenGroups, weights.groups - first);
      // After a panel's last groups come the first of the next tile's.
      const int64_t skipped =
          first + count < weights.groups ? 0 : divide_up(kTileColumns, kQuantizedPanel) - 1;
      OpenGroup open[kOpenGroups * kTileVectors];
      for (int64_t v = 0; v < kTileVectors; ++v) {
        const int64_t own = column + v * kLanes < end ? column + v * kLanes : column;
        opener({weights, own, kBlockFormats[weights.format]}, first, count, count + skipped * weights.groups,
               open + v, kTileVectors);
      }
      int64_t row = 0;
      for (; row + kIntegerTileRows <= product.rows; row += kIntegerTileRows)
        add_open_groups<kDotBits, kRuns, kIntegerTileRows>(open, inputs_of(product, row), first, count,
                                                           results + row * kTileVectors);
      for (; row < product.rows; ++row)
        add_open_groups<kDotBits, kRuns, 1>(open, inputs_of(product, row), first, count,
                                            results + row * kTileVectors);
    }
    finish_any_tile(
        results, product.rows, kTileVectors,
        {product.start.from(0, column), product.out.from(0, column), 1, lesser(kTileColumns, end - column)});
  }
}

template <size_t... kIndex>
void multiply_in_format(const QuantizedProduct& product, std::index_sequence<kIndex...> /*formats*/) {
  using Multiply = void (*)(const QuantizedProduct&);
  static constexpr Multiply kForFew[] = {multiply_while_opening<kIndex>...};
  static constexpr Multiply kForMany[] = {
      multiply_opened<dot_bits(kBlockFormats[kIndex]), kQuantizedGroup / kBlockFormats[kIndex].run>...};
  (product.rows < kIntegerTileRows ? kForFew : kForMany)[product.weights.format](product);
}

void multiply_by_blocks(const QuantizedProduct& product) {
  multiply_in_format(product, std::make_index_sequence<kFormatCount>());
}

}  // namespace
}  // namespace shoal::cpu
