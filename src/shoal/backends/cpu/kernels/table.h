// Gathers the kernels, as compiled for the including file's instruction set, into a table.
#pragma once

#include "shoal/backends/cpu/kernels/activations.h"
#include "shoal/backends/cpu/kernels/attend.h"
#include "shoal/backends/cpu/kernels/attend_block_backward.h"
#include "shoal/backends/cpu/kernels/multiply_blocks.h"
#include "shoal/backends/cpu/kernels/multiply_int16.h"
#include "shoal/backends/cpu/kernels/multiply_unpacked.h"
#include "shoal/backends/cpu/kernels/peak.h"
#include "shoal/backends/cpu/kernels/rows.h"
#include "shoal/backends/cpu/kernels/scan.h"

namespace shoal::cpu {
namespace {

void quantize_inputs(Floats x, int64_t depth, const QuantizedMatrix& weights, void* row) {
  if (weights.format >= 0) {
    quantize_block_inputs(x, depth, kBlockFormats[weights.format], row);
  } else {
    (weights.bits == 8 ? quantize_input_row<8> : quantize_input_row<4>)(x, depth, row);
  }
}

void multiply_quantized(const QuantizedProduct& product) {
  if (product.weights.format >= 0) {
    multiply_by_blocks(product);
  } else {
    (product.weights.bits == 8 ? multiply_by_integers<8> : multiply_by_integers<4>)(product);
  }
}

template <bool kUsePairs>
constexpr Kernels kernel_table(const char* name) {
  return {.name = name,
          .tile_rows = kTileRows,
          .tile_columns = kTileColumns,
          .block_columns = kBlockColumns,
          .multiply = multiply<kUsePairs>,
          .int16_tile_rows = kInt16Rows,
          .int16_tile_columns = kInt16Columns,
          .multiply_int16 = kLanes > 4 ? multiply_int16 : nullptr,
          .multiply_unpacked = multiply_unpacked<kUsePairs>,
          .quantize_panel = quantize_panel,
          .quantize_turned_panel = quantize_turned_panel,
          .quantize_inputs = quantize_inputs,
          .multiply_quantized = multiply_quantized,
          .dequantize_column = dequantize_column,
          .scale_add = scale_add,
          .dot = dot,
          .max = row_max,
          .exp_sum = exp_sum,
          .pack_head = pack_head<kUsePairs>,
          .attend_block = attend_block<kUsePairs>,
          .attend_block_backward = attend_block_backward<kUsePairs>,
          .attend = attend,
          .norm = norm,
          .norm_backward = norm_backward,
          .rotary = rotary,
          .interleaved_rotary = interleaved_rotary,
          .activation = activation,
          .activation_backward = activation_backward,
          .clamped_gate = clamped_gate,
          .multiply_add = multiply_add,
          .scan_step = scan_step,
          .scan_step_backward = scan_step_backward,
          .adamw = adamw,
          .run_at_peak = run_at_peak<kUsePairs>};
}

}  // namespace
}  // namespace shoal::cpu
