#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/backends/cpu/ops/row_sum.h"

namespace shoal::cpu {

void execute(Device& device, const op::Combine& op) {
  const int64_t k = op.seats.columns();
  const int64_t width = op.y.columns();
  device.for_each_piece(op.y.rows(), k * width, [&](int64_t first, int64_t count) {
    RowSum sum(device.kernels(), width);
    for (int64_t token = first; token < first + count; ++token) {
      for (int64_t i = token * k; i < (token + 1) * k; ++i) {
        const int32_t seat = data<int32_t>(op.seats)[i];
        if (seat >= 0) sum.add(data<float>(op.weights)[i], matrix(op.rows).at(seat));
      }
      sum.finish(matrix(op.y).at(token));
    }
  });
}

void execute(Device& device, const op::CombineBackward& op) {
  const int64_t k = op.seats.columns();
  const int64_t width = op.dy.columns();
  const int32_t* seats = data<int32_t>(op.seats);
  device.for_each_row(op.seats.size(), 2 * width, [&](int64_t i) {
    float& dweight = data<float>(op.dweights)[i];
    dweight = 0;
    if (seats[i] < 0) return;
    const Floats dy = matrix(op.dy).at(i / k);
    dweight = device.kernels().dot(dy, matrix(op.rows).at(seats[i]), width);
    device.kernels().scale_add(data<float>(op.weights)[i], dy, {}, matrix(op.drows).at(seats[i]), width);
  });
  const int64_t seated =
      std::count_if(seats, seats + op.seats.size(), [](int32_t seat) { return seat >= 0; });
  device.zero(matrix(op.drows).at(seated), (op.drows.rows() - seated) * width);
}

}  // namespace shoal::cpu
