#include <numeric>

#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/backends/cpu/ops/quantized.h"
#include "shoal/backends/cpu/ops/row_sum.h"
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

int64_t row_width(const Tensor& table) { return table.size() / std::max<int64_t>(table.rows(), 1); }

// Calls copy(a run of the whole, the same of the part, width) for every run of every part.
template <class Op, class Copy>
void for_each_part(Device& device, const Op& op, const Copy& copy) {
  device.for_each_row(op.whole.rows() * op.runs, op.whole.columns() / op.runs, [&](int64_t run) {
    Floats whole = floats(op.whole) + run * (op.whole.columns() / op.runs);
    for (const Tensor& part : op.parts) {
      const int64_t width = part.columns() / op.runs;
      copy(whole, floats(part) + run * width, width);
      whole = whole + width;
    }
  });
}

}  // namespace

void execute(Device& device, const op::TakeRows& op) {
  const int32_t* ids = checked_row_ids(op.ids, op.table);
  const int64_t width = row_width(op.table);
  device.for_each_row(op.ids.size(), width, [&](int64_t row) {
    const Floats y = floats(op.y) + row * width;
    if (ids[row] < 0) {
      set_zero(y, width);
    } else if (is_quantized(op.table.dtype())) {
      dequantize_row(device.kernels(), op.table, ids[row], y);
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
  // The rows of dy that go to each row of the table, in their own order.
  std::vector<int64_t> order(op.ids.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [ids](int64_t row) { return ids[row] < 0; });
  std::ranges::stable_sort(order, [ids](int64_t a, int64_t b) { return ids[a] < ids[b]; });
  const int64_t width = row_width(dtable);
  device.for_each_piece(std::ssize(order), width, [&](int64_t first, int64_t count) {
    RowSum sum(device.kernels(), width);
    for (int64_t i = first; i < first + count; ++i) {
      const int32_t id = ids[order[i]];
      if (i > 0 && ids[order[i - 1]] == id) continue;  // the piece that holds an id's first row sums them all
      const Floats out = floats(dtable) + id * width;
      if (op.dtable.accumulate) sum.add(1, out);
      for (int64_t j = i; j < std::ssize(order) && ids[order[j]] == id; ++j) {
        sum.add(1, floats(op.dy) + order[j] * width);
      }
      sum.finish(out);
    }
  });
}

void execute(Device& device, const op::PutRows& op) {
  const int32_t* ids = checked_row_ids(op.ids, op.table);
  const auto bytes = static_cast<int64_t>(op.table.byte_size()) / op.table.rows();
  device.for_each_row(op.ids.size(), bytes / 4, [&](int64_t row) {
    if (ids[row] >= 0)
      std::copy_n(data<char>(op.rows) + row * bytes, bytes, data<char>(op.table) + ids[row] * bytes);
  });
}

void execute(Device& device, const op::SplitColumns& op) {
  for_each_part(device, op, [&](Floats whole, Floats part, int64_t width) {
    device.kernels().scale_add(1, whole, {}, part, width);
  });
}

void execute(Device& device, const op::JoinColumns& op) {
  for_each_part(device, op, [&](Floats whole, Floats part, int64_t width) {
    device.kernels().scale_add(1, part, {}, whole, width);
  });
}

}  // namespace shoal::cpu
