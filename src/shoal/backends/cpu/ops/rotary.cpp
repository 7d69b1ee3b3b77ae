#include <cmath>

#include "shoal/backends/cpu/ops/execute.h"

namespace shoal::cpu {

void execute(Device& device, const op::RotaryTable& op) {
  const int64_t half = op.frequencies.columns();
  const int64_t stride = op.frequencies.shape().size() > 1 ? half : 0;
  constexpr int64_t kElementsPerSine = 32;
  device.for_each_row(op.positions.size(), half * kElementsPerSine, [&](int64_t row) {
    const auto position = static_cast<float>(data<int32_t>(op.positions)[row]);
    float* out = data<float>(op.table) + row * 2 * half;
    for (int64_t i = 0; i < half; ++i) {
      // The angle is rounded to f32, as it was when the models were trained.
      const float angle = position * data<float>(op.frequencies)[row * stride + i];
      out[i] = op.scale * std::cos(angle);
      out[half + i] = op.scale * std::sin(angle);
    }
  });
}

void execute(Device& device, const op::Rotary& op) {
  const int64_t head_dim = op.table.columns();
  const auto turn = op.interleaved ? device.kernels().interleaved_rotary : device.kernels().rotary;
  device.for_each_row(op.x.rows(), op.x.columns(), [&](int64_t row) {
    turn(matrix(op.x).at(row), data<float>(op.table) + row * head_dim, op.inverse ? -1 : 1,
         op.x.columns() / head_dim, head_dim, matrix(op.y).at(row));
  });
}

}  // namespace shoal::cpu
