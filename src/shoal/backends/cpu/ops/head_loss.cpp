#include "shoal/backends/cpu/ops/head_loss.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/backends/cpu/ops/quantized.h"
#include "shoal/backends/cpu/ops/row_losses.h"
#include "shoal/base/error.h"

namespace shoal::cpu {
namespace {

std::vector<int64_t> rows_with_targets(const op::HeadLoss& op) {
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < op.targets.size(); ++row) {
    const int32_t target = data<int32_t>(op.targets)[row];
    if (op.group.index() + 1 == op.group.size() && target >= op.first_row + op.vocabulary())
      fail("head_loss: target {} is outside a vocabulary of {}", target, op.first_row + op.vocabulary());
    if (target >= 0) rows.push_back(row);
  }
  return rows;
}

// Calls body(row of the chunk, token, place in op.extra) for each of the extra logits.
template <class Body>
void for_each_extra(Device& device, const op::Logits& op, std::span<const int64_t> rows, const Body& body) {
  const int32_t* ids = data<int32_t>(op.extra_ids);
  const int64_t count = op.extra_ids.size();
  device.for_each_row(std::ssize(rows), count, [&](int64_t row) {
    for (int64_t i = 0; i < count; ++i) {
      if (ids[i] >= 0) body(row, ids[i], rows[row] * count + i);
    }
  });
}

constexpr auto kCappingFunction = static_cast<int>(op::Nonlinearity::tanh);

struct ChunkLogits {
  Tensor x;         // the chunk's rows; the logits themselves without a weight
  Tensor values;    // f32, with more columns than the vocabulary
  Tensor uncapped;  // over the cap, if there is one
};

// An odd number of cache lines in a row keeps a tile's rows off the same cache sets.
int64_t logits_stride(const op::HeadLoss& op) { return (ceil_div(op.vocabulary(), 32) | 1) * 32; }

ChunkLogits chunk_logits(Device& device, const op::HeadLoss& op, const op::Logits& head,
                         std::span<const int64_t> rows) {
  const Kernels& kernels = device.kernels();
  const int64_t count = std::ssize(rows);
  const int64_t width = head.x.columns();
  const int64_t vocabulary = op.vocabulary();
  const Tensor logits = device.empty(DType::f32, {count, logits_stride(op) + 16});
  const Tensor x = head.weight ? device.empty(head.x.dtype(), {count, width}) : logits;
  device.for_each_row(count, width, [&](int64_t i) {
    kernels.scale_add(1, matrix(head.x).at(rows[i]), {}, matrix(x).at(i), width);
  });
  if (head.weight) {
    multiply_by_weight(device,
                       {.rows = count,
                        .columns = vocabulary,
                        .term = {matrix(x), matrix(head.weight).transposed(), width},
                        .out = matrix(logits),
                        .may_narrow = true},
                       head.weight);
  }
  if (head.extra) {
    for_each_extra(device, head, rows, [&](int64_t row, int32_t token, int64_t place) {
      data<float>(logits)[row * logits.columns() + token] += data<float>(head.extra)[place];
    });
  }
  const Tensor uncapped = head.cap > 0 ? device.empty(DType::f32, {count, vocabulary}) : Tensor{};
  const float scale = (uncapped ? head.cap : 1) / op.temperature;
  device.for_each_row(uncapped || scale != 1 ? count : 0, vocabulary, [&](int64_t i) {
    if (uncapped) {
      kernels.scale_add(1 / head.cap, matrix(logits).at(i), {}, matrix(uncapped).at(i), vocabulary);
      kernels.activation(kCappingFunction, matrix(uncapped).at(i), {}, matrix(logits).at(i), vocabulary);
    }
    kernels.scale_add(scale, matrix(logits).at(i), {}, matrix(logits).at(i), vocabulary);
  });
  return {x, logits, uncapped};
}

void score_chunk(Device& device, const op::HeadLoss& op, std::span<const int64_t> rows) {
  const Kernels& kernels = device.kernels();
  const int64_t count = std::ssize(rows);
  const int64_t width = op.x.columns();
  const int64_t vocabulary = op.vocabulary();
  const ChunkLogits student = chunk_logits(device, op, op.student(), rows);
  const Tensor& x = student.x;
  const Tensor& uncapped = student.uncapped;
  Tensor dlogits;
  if (op.wants_gradients())
    dlogits = x.dtype() == DType::f32 ? student.values : device.empty(x.dtype(), {count, logits_stride(op)});
  score_rows(device, op, rows, student.values,
             op.teacher.x ? chunk_logits(device, op, op.teacher, rows).values : Tensor{}, dlogits);
  device.for_each_row(uncapped && dlogits ? count : 0, vocabulary, [&](int64_t i) {
    kernels.activation_backward(kCappingFunction, matrix(uncapped).at(i), {}, matrix(dlogits).at(i),
                                matrix(dlogits).at(i), {}, vocabulary);
  });
  if (op.dextra) {
    for_each_extra(device, op.student(), rows, [&](int64_t row, int32_t token, int64_t place) {
      kernels.scale_add(1, matrix(dlogits).at(row, token), {}, floats(op.dextra) + place, 1);
    });
  }
  if (op.dweight) {
    device.multiply({.rows = vocabulary,
                     .columns = width,
                     .term = {matrix(dlogits).transposed(), matrix(x), count},
                     .start = matrix(op.dweight),
                     .out = matrix(op.dweight),
                     .may_narrow = true});
  }
  if (op.dx && op.weight) {
    multiply_back_by_weight(device,
                            {.rows = count,
                             .columns = width,
                             .term = {matrix(dlogits), matrix(op.weight), vocabulary},
                             .out = matrix(x),
                             .may_narrow = true},
                            op.weight);
  }
  if (op.dx) {
    device.for_each_row(count, width, [&](int64_t i) {
      kernels.scale_add(1, matrix(x).at(i), {}, matrix(op.dx).at(rows[i]), width);
    });
  }
}

}  // namespace

void execute(Device& device, const op::HeadLoss& op) {
  const std::vector<int64_t> rows = rows_with_targets(op);
  for (const Tensor& output : {op.losses, op.correct, op.dx, op.dextra}) {
    if (output) device.zero(floats(output), output.size());
  }
  const int64_t count = std::ssize(rows);
  const int64_t chunks = ceil_div(count, kHeadChunkRows);
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    score_chunk(device, op,
                {rows.begin() + count * chunk / chunks, rows.begin() + count * (chunk + 1) / chunks});
  }
}

}  // namespace shoal::cpu
