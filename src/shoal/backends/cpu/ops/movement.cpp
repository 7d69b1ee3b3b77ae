#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/base/error.h"

namespace shoal::cpu {
namespace {

const int32_t* checked_row_ids(const Tensor& ids, const Tensor& table) {
  const int32_t* id = data<int32_t>(ids);
  for (int64_t i = 0; i < ids.size(); ++i) {
    if (id[i] >= table.rows())
      fail("take_rows: row {} is outside a table of {}", id[i], to_string(table.shape()));
  }
  return id;
}

// Calls copy(row of the whole, row of the part, width) for every row of every part.
template <class Copy>
void for_each_part(Device& device, const Tensor& whole, const std::vector<Tensor>& parts, const Copy& copy) {
  device.for_each_row(whole.rows(), whole.columns(), [&](int64_t row) {
    int64_t column = 0;
    for (const Tensor& part : parts) {
      copy(matrix(whole).at(row, column), matrix(part).at(row), part.columns());
      column += part.columns();
    }
  });
}

}  // namespace

void execute(Device& device, const op::TakeRows& op) {
  const int32_t* ids = checked_row_ids(op.ids, op.table);
  const int64_t width = op.table.size() / op.table.rows();
  device.for_each_row(op.ids.size(), width, [&](int64_t row) {
    const Floats y = floats(op.y) + row * width;
    if (ids[row] < 0) {
      set_zero(y, width);
    } else if (op.y.dtype() == DType::i32) {
      std::copy_n(data<int32_t>(op.table) + ids[row] * width, width, static_cast<int32_t*>(y.data));
    } else {
      device.kernels().scale_add(1, floats(op.table) + ids[row] * width, {}, y, width);
    }
  });
}

void execute(Device& device, const op::TakeRowsBackward& op) {
  const Tensor& dtable = op.dtable.tensor;
  const int32_t* ids = checked_row_ids(op.ids, dtable);
  if (!op.dtable.accumulate) device.zero(floats(dtable), dtable.size());
  // Each task owns some rows of the table and visits the tokens in order, so sums have one order.
  const int64_t tasks = device.team().size();
  const int64_t count = op.ids.size();
  device.team().run(tasks, [&](int64_t task, int) {
    for (int64_t row = 0; row < count; ++row) {
      if (ids[row] < 0 || ids[row] % tasks != task) continue;
      const Floats sum = matrix(dtable).at(ids[row]);
      device.kernels().scale_add(1, matrix(op.dy).at(row), sum, sum, dtable.columns());
    }
  });
}

void execute(Device& device, const op::SplitColumns& op) {
  for_each_part(device, op.whole, op.parts, [&](Floats whole, Floats part, int64_t width) {
    device.kernels().scale_add(1, whole, {}, part, width);
  });
}

void execute(Device& device, const op::JoinColumns& op) {
  for_each_part(device, op.whole, op.parts, [&](Floats whole, Floats part, int64_t width) {
    device.kernels().scale_add(1, part, {}, whole, width);
  });
}

}  // namespace shoal::cpu
