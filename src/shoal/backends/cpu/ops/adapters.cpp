#include <cmath>
#include <unordered_map>

#include "shoal/backends/cpu/ops/column_sums.h"
#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/backends/cpu/ops/quantized.h"

namespace shoal::cpu {
namespace {

bool is_adapted(const op::AdapterRows& rows, int64_t row) {
  return !rows.adapters || data<int32_t>(rows.adapters)[row] == rows.index;
}

std::vector<float> widened(const Kernels& kernels, Floats from, int64_t count) {
  std::vector<float> values(count);
  if (from) kernels.scale_add(1, from, {}, f32_at(values.data()), count);
  return values;
}

// Of each column of a Rescale.
struct ColumnFactors {
  ColumnFactors(const Kernels& kernels, const op::Magnitudes& magnitudes)
      : factors(widened(kernels, floats(magnitudes.wanted), magnitudes.wanted.size())),
        inverse_norms(widened(kernels, floats(magnitudes.squared_norms), std::ssize(factors))),
        bias(widened(kernels, floats(magnitudes.bias), std::ssize(factors))) {
    for (size_t i = 0; i < factors.size(); ++i) {
      inverse_norms[i] = inverse_norms[i] == 0 ? 0 : 1 / std::sqrt(inverse_norms[i]);
      factors[i] *= inverse_norms[i];
    }
  }

  std::vector<float> factors, inverse_norms, bias;
};

// Some rows of W + scale * B A. `weight` is [out, in], unless `transposed`, and then so is the result.
Tensor merged_rows(Device& device, const Tensor& weight, bool transposed, const op::Lora& lora, Range rows) {
  Tensor merged = device.empty(DType::f32, {rows.count, weight.columns()});
  device.for_each_row(rows.count, weight.columns(), [&](int64_t row) {
    const Floats to = matrix(merged).at(row);
    if (is_quantized(weight.dtype())) {
      dequantize_row(device.kernels(), weight, rows.first + row, to);
    } else {
      device.kernels().scale_add(1, matrix(weight).at(rows.first + row), {}, to, weight.columns());
    }
  });
  const Matrix left = transposed ? matrix(lora.a).transposed() : matrix(lora.b);
  const Matrix right = transposed ? matrix(lora.b).transposed() : matrix(lora.a);
  device.multiply({.rows = rows.count,
                   .columns = weight.columns(),
                   .term = {left.from(rows.first), right, lora.a.rows()},
                   .scale = lora.scale,
                   .start = matrix(merged),
                   .out = matrix(merged)});
  return merged;
}

}  // namespace

void execute(Device& device, const op::AddScaled& op) {
  const int64_t width = op.y.columns();
  device.for_each_row(op.y.rows(), width, [&](int64_t row) {
    const Floats y = matrix(op.y).at(row);
    const Floats a = op.a ? matrix(op.a).at(row) : Floats{};
    if (is_adapted(op.rows, row)) {
      device.kernels().scale_add(op.scale, matrix(op.b).at(row), a, y, width);
    } else if (a) {
      device.kernels().scale_add(1, a, {}, y, width);
    } else {
      set_zero(y, width);
    }
  });
}

void execute(Device& device, const op::AddColumns& op) {
  const int32_t* ids = data<int32_t>(op.ids);
  const int64_t count = op.ids.size();
  device.for_each_row(op.y.rows(), count, [&](int64_t row) {
    if (!is_adapted(op.rows, row)) return;
    float* y = data<float>(op.y) + row * op.y.columns();
    for (int64_t i = 0; i < count; ++i) {
      if (ids[i] >= 0) y[ids[i]] += data<float>(op.columns)[row * count + i];
    }
  });
}

void execute(Device& /*device*/, const op::FindIds& op) {
  std::unordered_map<int32_t, int32_t> places;
  for (int32_t place = 0; place < op.among.size(); ++place) places[data<int32_t>(op.among)[place]] = place;
  for (int64_t i = 0; i < op.ids.size(); ++i) {
    const auto found = places.find(data<int32_t>(op.ids)[i]);
    data<int32_t>(op.y)[i] = found == places.end() || found->first < 0 ? -1 : found->second;
  }
}

void execute(Device& device, const op::SquaredNorms& op) {
  constexpr int64_t kRowsAtOnce = 256;
  // Quantisation has already turned a transposed weight.
  const bool is_turned = op.transposed && is_quantized(op.weight.dtype());
  const bool transposed = op.transposed && !is_turned;
  const Tensor weight = is_turned ? Tensor(op.weight.dtype(), {op.weight.columns(), op.weight.rows()},
                                           {std::shared_ptr<Buffer>(), op.weight.buffer()})
                                  : op.weight;
  const int64_t width = weight.columns();
  device.zero(floats(op.y), op.y.size());
  for (int64_t first = 0; first < weight.rows(); first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, weight.rows() - first);
    const Tensor merged = merged_rows(device, weight, transposed, op.lora, {first, count});
    if (op.of_columns == transposed) {
      device.for_each_row(count, width, [&](int64_t row) {
        const Floats values = matrix(merged).at(row);
        data<float>(op.y)[first + row] = device.kernels().dot(values, values, width);
      });
      continue;
    }
    sum_over_rows(device, count, op.y, [&](int64_t row, Floats sums) {
      const float* values = data<float>(merged) + row * width;
      for (int64_t i = 0; i < width; ++i) static_cast<float*>(sums.data)[i] += values[i] * values[i];
    });
  }
}

void execute(Device& device, const op::Rescale& op) {
  const Kernels& kernels = device.kernels();
  const ColumnFactors columns(kernels, op.magnitudes);
  const int64_t width = op.x.columns();
  device.for_each_row(op.x.rows(), width, [&](int64_t row) {
    std::vector<float> x = widened(kernels, matrix(op.x).at(row), width);
    if (is_adapted(op.rows, row)) {
      for (int64_t i = 0; i < width; ++i)
        x[i] = (x[i] - columns.bias[i]) * columns.factors[i] + columns.bias[i];
    }
    kernels.scale_add(1, f32_at(x.data()), {}, matrix(op.y).at(row), width);
  });
}

void execute(Device& device, const op::RescaleBackward& op) {
  const Kernels& kernels = device.kernels();
  const ColumnFactors columns(kernels, op.magnitudes);
  const int64_t width = op.x.columns();
  if (op.x.rows() == 0) return;
  sum_over_rows(device, op.x.rows(), op.dwanted, [&](int64_t row, Floats sums) {
    std::vector<float> dy = widened(kernels, matrix(op.dy).at(row), width);
    if (op.dwanted) {
      const std::vector<float> x = widened(kernels, matrix(op.x).at(row), width);
      for (int64_t i = 0; i < width; ++i)
        static_cast<float*>(sums.data)[i] += dy[i] * (x[i] - columns.bias[i]) * columns.inverse_norms[i];
    }
    for (int64_t i = 0; i < width; ++i) dy[i] *= columns.factors[i];
    kernels.scale_add(1, f32_at(dy.data()), {}, matrix(op.dx).at(row), width);
  });
}

}  // namespace shoal::cpu
