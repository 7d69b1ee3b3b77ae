#include "shoal/backends/cpu/ops/column_sums.h"
#include "shoal/backends/cpu/ops/execute.h"

namespace shoal::cpu {

void execute(Device& device, const op::Norm& op) {
  const int64_t width = op.weight.size();
  device.for_each_row(op.x.size() / width, width, [&](int64_t row) {
    device.kernels().norm({floats(op.x) + row * width, floats(op.weight), width, op.epsilon, op.centered},
                          floats(op.bias), floats(op.y) + row * width);
  });
}

void execute(Device& device, const op::NormBackward& op) {
  const int64_t width = op.weight.size();
  const int64_t rows = op.x.size() / width;
  sum_over_rows(device, rows, op.dweight, [&](int64_t row, Floats dweight) {
    const Floats dx = floats(op.dx.tensor) + row * width;
    device.kernels().norm_backward(
        {floats(op.x) + row * width, floats(op.weight), width, op.epsilon, op.centered},
        floats(op.dy) + row * width, op.dx.accumulate ? dx : Floats{}, dx, static_cast<float*>(dweight.data));
  });
  if (op.dbias) add_column_sums(device, {floats(op.dy), width, 1}, rows, op.dbias);
}

}  // namespace shoal::cpu
