#include <cmath>
#include <span>

#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/backends/cpu/ops/quantized.h"
#include "shoal/base/error.h"

namespace shoal::cpu {
namespace {

// Each chunk packs the whole weight twice and passes over its gradient once. At this many rows that is a few
// per cent of the products, and the logits of a 150,000-token vocabulary take 200 MB.
constexpr int64_t kChunkRows = 320;

std::vector<int64_t> rows_with_targets(const op::HeadLoss& op) {
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < op.targets.size(); ++row) {
    const int32_t target = data<int32_t>(op.targets)[row];
    if (target >= op.weight.rows())
      fail("head_loss: target {} is outside a vocabulary of {}", target, op.weight.rows());
    if (target >= 0) rows.push_back(row);
  }
  return rows;
}

// Scores one row and, if `dlogits` is present, writes its gradient there. Overwrites the logits.
void score_row(const Kernels& kernels, const op::HeadLoss& op, int64_t row, float* logits, Floats dlogits) {
  const int64_t vocabulary = op.weight.rows();
  const int32_t target = data<int32_t>(op.targets)[row];
  const float maximum = kernels.max(logits, vocabulary);
  const float margin = maximum - logits[target];
  const bool is_first_largest = margin == 0 && std::find(logits, logits + target, maximum) == logits + target;
  const float sum = kernels.exp_sum(logits, maximum, dlogits ? f32_at(logits) : Floats{}, vocabulary);
  data<float>(op.losses)[row] = std::log(sum) + margin;
  data<int32_t>(op.correct)[row] = is_first_largest ? 1 : 0;
  if (!dlogits) return;
  logits[target] -= sum;
  kernels.scale_add(*data<float>(op.target_weight) / sum, f32_at(logits), {}, dlogits, vocabulary);
}

void score_chunk(Device& device, const op::HeadLoss& op, std::span<const int64_t> rows) {
  const Kernels& kernels = device.kernels();
  const int64_t count = std::ssize(rows);
  const int64_t width = op.x.columns();
  const int64_t vocabulary = op.weight.rows();
  // An odd number of cache lines in a row keeps a tile's rows off the same cache sets.
  const int64_t stride = (ceil_div(vocabulary, 32) | 1) * 32;
  const Tensor x = device.empty(op.x.dtype(), {count, width});
  const Tensor logits = device.empty(DType::f32, {count, stride + 16});
  Tensor dlogits;
  if (op.dx || op.dweight)
    dlogits = x.dtype() == DType::f32 ? logits : device.empty(x.dtype(), {count, stride});

  device.for_each_row(count, width, [&](int64_t i) {
    kernels.scale_add(1, matrix(op.x).at(rows[i]), {}, matrix(x).at(i), width);
  });
  multiply_by_weight(device,
                     {.rows = count,
                      .columns = vocabulary,
                      .term = {matrix(x), matrix(op.weight).transposed(), width},
                      .out = matrix(logits)},
                     op.weight);
  device.for_each_row(count, vocabulary, [&](int64_t i) {
    score_row(kernels, op, rows[i], data<float>(logits) + i * logits.columns(), matrix(dlogits).at(i));
  });
  if (op.dweight) {
    device.multiply({.rows = vocabulary,
                     .columns = width,
                     .term = {matrix(dlogits).transposed(), matrix(x), count},
                     .start = matrix(op.dweight),
                     .out = matrix(op.dweight)});
  }
  if (op.dx) {
    multiply_back_by_weight(device,
                            {.rows = count,
                             .columns = width,
                             .term = {matrix(dlogits), matrix(op.weight), vocabulary},
                             .out = matrix(x)},
                            op.weight);
    device.for_each_row(count, width, [&](int64_t i) {
      kernels.scale_add(1, matrix(x).at(i), {}, matrix(op.dx).at(rows[i]), width);
    });
  }
}

}  // namespace

void execute(Device& device, const op::HeadLoss& op) {
  const std::vector<int64_t> rows = rows_with_targets(op);
  for (const Tensor& output : {op.losses, op.correct, op.dx}) {
    if (output) device.zero(floats(output), output.size());
  }
  const int64_t count = std::ssize(rows);
  const int64_t chunks = ceil_div(count, kChunkRows);
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    score_chunk(device, op,
                {rows.begin() + count * chunk / chunks, rows.begin() + count * (chunk + 1) / chunks});
  }
}

}  // namespace shoal::cpu
