#include "shoal/backends/cpu/ops/quantized.h"

#include <array>
#include <bit>

#include "shoal/backends/cpu/ops/execute.h"

namespace shoal::cpu {
namespace {

// Rows whose activations stay in L2 while the weights stream past.
constexpr int64_t kQuantizedRowBlock = 64;

QuantizedMatrix quantized_matrix(const Tensor& weight, int64_t depth) {
  const int bits = weight.dtype() == DType::int8 ? 8 : 4;
  const int64_t group_bytes = kQuantizedGroup * bits / 8;
  const auto codes = static_cast<int64_t>(weight.byte_size() / (group_bytes + sizeof(uint16_t)));
  return {data<uint8_t>(weight), data<uint16_t>(weight) + codes * group_bytes / 2, bits,
          ceil_div(depth, kQuantizedGroup)};
}

void multiply_by_integers(Device& device, const Product& product, const QuantizedMatrix& weights) {
  const Kernels& kernels = device.kernels();
  const int64_t depth = product.term.depth;
  const int64_t row_bytes = quantized_row_bytes(weights.groups);
  const Tensor inputs = device.empty(DType::i32, {product.rows, row_bytes / 4});
  device.for_each_row(product.rows, 2 * depth, [&](int64_t row) {
    kernels.quantize_inputs(product.term.a.at(row), depth, weights.bits,
                            data<char>(inputs) + row * row_bytes);
  });

  // With few rows each thread streams one long run of the weights.
  const int64_t row_blocks = ceil_div(product.rows, kQuantizedRowBlock);
  const int64_t multiple = std::max(kernels.tile_columns, kQuantizedPanel);
  const int64_t parts = device.team().size() * (product.rows * product.columns > 8192 ? 4L : 1L);
  const int64_t units = ceil_div(product.columns, multiple);
  const int64_t across = std::min(parts, units);
  const auto edge = [&](int64_t part) { return std::min(units * part / across * multiple, product.columns); };
  device.team().run(row_blocks * across, [&](int64_t task, int) {
    const int64_t row = task / across * kQuantizedRowBlock;
    const int64_t column = edge(task % across);
    kernels.multiply_quantized({std::min(kQuantizedRowBlock, product.rows - row), column,
                                edge(task % across + 1) - column, data<char>(inputs) + row * row_bytes,
                                weights, product.start.from(row), product.out.from(row)});
  });
}

// A weight's scales vary along the depth of this product, so it is rounded again with its groups that way.
void multiply_back_by_integers(Device& device, const Product& product, const QuantizedMatrix& weights) {
  const int64_t depth = product.term.depth;
  const int64_t step =
      ceil_div(ceil_div(depth, ceil_div(depth, kTurnedOutputs)), kQuantizedGroup) * kQuantizedGroup;
  const bool is_one_pass = step >= depth && product.extra.depth == 0;
  const Tensor sums = product.out.origin.bf16 && !is_one_pass
                          ? device.empty(DType::f32, {product.rows, product.columns})
                          : Tensor{};
  const Matrix partial = sums ? matrix(sums) : product.out;
  Matrix start = product.start;
  if (product.extra.depth > 0) {
    device.multiply({product.rows, product.columns, product.extra, {}, 1, start, partial});
    start = partial;
  }
  for (int64_t first = 0; first < depth; first += step, start = partial) {
    const int64_t count = std::min(step, depth - first);
    const Tensor turned = device.empty(DType::int8, {product.columns, count});
    const QuantizedMatrix to = quantized_matrix(turned, count);
    device.for_each_row(
        ceil_div(product.columns, kQuantizedPanel), kQuantizedPanel * count,
        [&](int64_t panel) { device.kernels().quantize_turned_panel({&weights, first, 0}, to, panel); });
    multiply_by_integers(device,
                         {.rows = product.rows,
                          .columns = product.columns,
                          .term = product.term.part(0, 0, first, count),
                          .start = start,
                          .out = first + count == depth ? product.out : partial},
                         to);
  }
}

}  // namespace

void execute(Device& device, const op::Quantize& op) {
  const int64_t columns = op.weight.shape()[op.transposed ? 1 : 0];
  const int64_t depth = op.weight.shape()[op.transposed ? 0 : 1];
  const Matrix weights = op.transposed ? matrix(op.weight).transposed() : matrix(op.weight);
  const QuantizedMatrix whole = quantized_matrix(op.y, depth);
  const QuantizedMatrix to{whole.levels_of(op.first_row, 0), whole.codes_of(op.first_row, 0), whole.bits,
                           whole.groups};
  device.for_each_row(ceil_div(columns, kQuantizedPanel), kQuantizedPanel * depth, [&](int64_t panel) {
    device.kernels().quantize_panel(weights, columns, depth, to, panel);
  });
}

void multiply_by_weight(Device& device, const Product& product, const Tensor& weight) {
  if (is_quantized(weight.dtype())) {
    multiply_by_integers(device, product, quantized_matrix(weight, product.term.depth));
  } else {
    device.multiply(product);
  }
}

void multiply_back_by_weight(Device& device, const Product& product, const Tensor& weight) {
  if (!is_quantized(weight.dtype())) {
    device.multiply(product);
    return;
  }
  const QuantizedMatrix weights = quantized_matrix(weight, product.columns);
  Product back = product;
  back.term.b = {};
  back.term.quantized = {&weights, 0, 0};
  if (device.rounds_gradients()) {
    multiply_back_by_integers(device, back, weights);
  } else {
    device.multiply(back);
  }
}

void dequantize_row(const Kernels& kernels, const Tensor& table, int64_t row, Floats out) {
  const int64_t width = table.columns();
  const QuantizedMatrix weights = quantized_matrix(table, width);
  const int64_t per_word = 32 / weights.bits;
  for (int64_t group = 0; group < weights.groups; ++group) {
    const uint32_t code = *weights.codes_of(row, group);
    const int zero_point = weights.bits == 8 ? 128 : static_cast<int>(code & 15U);
    std::array<float, kQuantizedGroup> values;
    for (int64_t k = 0; k < kQuantizedGroup; ++k) {
      const int byte = weights.levels_of(row, group)[k / per_word * kQuantizedPanel * 4 + k % 4];
      values[k] =
          static_cast<float>((byte >> (k % per_word / 4 * 4) & ((1 << weights.bits) - 1)) - zero_point);
    }
    const int64_t first = group * kQuantizedGroup;
    kernels.scale_add(std::bit_cast<float>((code << 12) + kQuantizedScaleBias), f32_at(values.data()), {},
                      out + first, std::min(kQuantizedGroup, width - first));
  }
}

}  // namespace shoal::cpu
