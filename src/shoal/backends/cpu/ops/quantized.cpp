#include "shoal/backends/cpu/ops/quantized.h"

#include <cstring>

#include "shoal/backends/cpu/ops/execute.h"

namespace shoal::cpu {
namespace {

QuantizedMatrix quantized_matrix(const Tensor& weight, int64_t depth) {
  if (has_blocks(weight.dtype())) {
    const int bits = block_format(weight.dtype()).bits;
    const int64_t level_bytes = ceil_div(weight.rows(), kQuantizedGroup) * kQuantizedGroup * depth * bits / 8;
    return {data<uint8_t>(weight), data<uint16_t>(weight) + level_bytes / 2, bits, depth / kQuantizedGroup,
            static_cast<int>(block_index(weight.dtype()))};
  }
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
    kernels.quantize_inputs(product.term.a.at(row), depth, weights, data<char>(inputs) + row * row_bytes);
  });

  // With few rows each thread streams one long run of the weights.
  const int64_t row_blocks = ceil_div(product.rows, kMaxQuantizedRows);
  const int64_t multiple = std::max(kernels.tile_columns, kQuantizedPanel);
  const int64_t parts = device.team().size() * (product.rows * product.columns > 8192 ? 4L : 1L);
  const int64_t units = ceil_div(product.columns, multiple);
  const int64_t across = std::min(parts, units);
  const auto edge = [&](int64_t part) { return std::min(units * part / across * multiple, product.columns); };
  device.team().run(row_blocks * across, [&](int64_t task, int) {
    const int64_t row = task / across * kMaxQuantizedRows;
    const int64_t column = edge(task % across);
    kernels.multiply_quantized({std::min(kMaxQuantizedRows, product.rows - row), column,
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

// One row's blocks, into their column of a panel.
void put_column(const BlockFormat& format, const char* row, const QuantizedMatrix& to, int64_t column) {
  const int64_t lane = column % kQuantizedPanel;
  uint8_t* header = to.headers_of(column, format);
  const auto put = [&](const uint8_t* field, int64_t size) {
    header[lane * size] = field[0];
    if (size == 2) header[lane * size + 1] = field[1];
    header += size * kQuantizedPanel;
  };
  BlockFields fields{};
  for (int64_t group = 0; group < to.groups; row += format.bytes) {
    read_block(format, row, fields);
    for (int64_t first = 0; first < format.size; first += kQuantizedGroup)
      pack_levels(format, fields.levels + first, reinterpret_cast<uint32_t*>(to.levels_of(column, group++)),
                  kQuantizedPanel);
    put(fields.scale, format.has_exponent ? 1 : 2);
    if (format.has_minimum) put(fields.minimum, 2);
    for (int64_t run = 0; run < run_scales(format); ++run) put(fields.scales + run, 1);
    for (int64_t run = 0; format.has_minimum && run < run_scales(format); ++run)
      put(fields.minimums + run, 1);
  }
}

}  // namespace

Tensor in_panels(Device& device, const HostTensor& blocks) {
  const BlockFormat& format = block_format(blocks.dtype);
  Tensor weight = device.empty(blocks.dtype, blocks.shape);
  const QuantizedMatrix to = quantized_matrix(weight, weight.columns());
  const std::string zeros(byte_size_of(blocks.dtype, {weight.columns()}), '\0');
  const int64_t panels = ceil_div(weight.rows(), kQuantizedGroup) * kQuantizedGroup / kQuantizedPanel;
  device.for_each_row(panels, kQuantizedPanel * weight.columns(), [&](int64_t panel) {
    for (int64_t row = panel * kQuantizedPanel; row < (panel + 1) * kQuantizedPanel; ++row)
      put_column(format, row < weight.rows() ? blocks.bytes.data() + row * zeros.size() : zeros.data(), to,
                 row);
  });
  return weight;
}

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
  kernels.dequantize_column(quantized_matrix(table, table.columns()), row, table.columns(), out);
}

}  // namespace shoal::cpu
