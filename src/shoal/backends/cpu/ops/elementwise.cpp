#include <cmath>
#include <numbers>

#include "shoal/backends/cpu/ops/column_sums.h"
#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/base/hash.h"

namespace shoal::cpu {
namespace {

// Box and Muller's transform, on two 24-bit halves of one random number.
float standard_normal(uint64_t key, int64_t index) {
  const uint64_t bits = random_bits(key, index);
  const float radius = std::sqrt(-2 * std::log(static_cast<float>((bits >> 40) + 1) * 0x1p-24F));
  return radius * std::cos(static_cast<float>(bits & 0xffffff) * (0x1p-23F * std::numbers::pi_v<float>));
}

}  // namespace

void execute(Device& device, const op::Fill& op) {
  if (op.mean == 0 && op.stddev == 0) {
    device.zero(floats(op.y), op.y.size());
    return;
  }
  device.for_each_piece(op.y.size(), 1, [&](int64_t first, int64_t count) {
    std::vector<float> values(count, op.mean);
    for (int64_t done = 0; op.stddev != 0 && done < count;) {
      const Range indices = op.part.indices_from(first + done, count - done);
      for (int64_t index = indices.first; index < indices.end(); ++index)
        values[done++] += op.stddev * standard_normal(op.key, index);
    }
    device.kernels().scale_add(1, f32_at(values.data()), {}, floats(op.y) + first, count);
  });
}

void execute(Device& device, const op::Add& op) {
  device.for_each_piece(op.y.size(), 1, [&](int64_t first, int64_t count) {
    device.kernels().scale_add(1, floats(op.a) + first, floats(op.b) + first, floats(op.y) + first, count);
  });
}

void execute(Device& device, const op::Multiply& op) {
  const Kernels& kernels = device.kernels();
  const int64_t count = op.factors.shape().back();
  const int64_t run = op.x.columns() / count;
  device.for_each_row(op.x.rows(), op.x.columns(), [&](int64_t row) {
    const Floats factors = floats(op.factors) + (op.factors.shape().size() > 1 ? row * count : 0);
    if (run == 1) {
      kernels.multiply_add(matrix(op.x).at(row), factors, {}, matrix(op.y).at(row), count);
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      float factor = 0;
      kernels.scale_add(1, factors + i, {}, f32_at(&factor), 1);
      kernels.scale_add(factor, matrix(op.x).at(row, i * run), {}, matrix(op.y).at(row, i * run), run);
    }
  });
}

void execute(Device& device, const op::FactorGradient& op) {
  const Kernels& kernels = device.kernels();
  const int64_t count = op.dfactors.shape().back();
  const int64_t run = op.x.columns() / count;
  const auto add_row = [&](int64_t row, Floats sums) {
    if (run == 1) kernels.multiply_add(matrix(op.x).at(row), matrix(op.dy).at(row), sums, sums, count);
    for (int64_t i = 0; run > 1 && i < count; ++i)
      static_cast<float*>(sums.data)[i] +=
          kernels.dot(matrix(op.x).at(row, i * run), matrix(op.dy).at(row, i * run), run);
  };
  device.zero(floats(op.dfactors), op.dfactors.size());
  if (op.dfactors.shape().size() == 1) {
    sum_over_rows(device, op.x.rows(), op.dfactors, add_row);
  } else {
    device.for_each_row(op.x.rows(), op.x.columns(),
                        [&](int64_t row) { add_row(row, matrix(op.dfactors).at(row)); });
  }
}

void execute(Device& device, const op::Dropout& op) {
  const int64_t width = op.x.columns();
  const auto threshold = static_cast<uint64_t>(static_cast<double>(op.rate) * 0x1p32);
  device.for_each_row(op.x.rows(), width, [&](int64_t row) {
    const uint32_t* halves = data<uint32_t>(op.token_keys) + 2 * row;
    const uint64_t key = random_bits(uint64_t{halves[1]} << 32 | halves[0], op.site);
    const Floats y = matrix(op.y).at(row);
    device.kernels().scale_add(1 / (1 - op.rate), matrix(op.x).at(row), {}, y, width);
    for (int64_t column = 0; column < width; ++column) {
      if (random_bits(key, op.first_column + column) >> 32 < threshold) set_zero(y + column, 1);
    }
  });
}

void execute(Device& device, const op::Activation& op) {
  device.for_each_piece(op.x.size(), 1, [&](int64_t first, int64_t count) {
    if (op.clamp.limit > 0) {
      device.kernels().clamped_gate(op.clamp.limit, op.clamp.sharpness, floats(op.x) + first,
                                    floats(op.up) + first, {}, floats(op.y) + first, {}, count);
      return;
    }
    device.kernels().activation(static_cast<int>(op.function), floats(op.x) + first, floats(op.up) + first,
                                floats(op.y) + first, count);
  });
}

void execute(Device& device, const op::ActivationBackward& op) {
  device.for_each_piece(op.x.size(), 1, [&](int64_t first, int64_t count) {
    if (op.clamp.limit > 0) {
      device.kernels().clamped_gate(op.clamp.limit, op.clamp.sharpness, floats(op.x) + first,
                                    floats(op.up) + first, floats(op.dy) + first, floats(op.dx) + first,
                                    floats(op.dup) + first, count);
      return;
    }
    device.kernels().activation_backward(static_cast<int>(op.function), floats(op.x) + first,
                                         floats(op.up) + first, floats(op.dy) + first, floats(op.dx) + first,
                                         floats(op.dup) + first, count);
  });
}

}  // namespace shoal::cpu
