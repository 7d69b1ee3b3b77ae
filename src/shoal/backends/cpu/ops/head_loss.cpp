#include "shoal/backends/cpu/ops/head_loss.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/backends/cpu/ops/quantized.h"
#include "shoal/base/error.h"

namespace shoal::cpu {
namespace {

bool wants_gradients(const op::HeadLoss& op) { return op.dx || op.dweight || op.dextra; }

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

// What one member's part of the vocabulary says of a row.
struct RowSummary {
  float maximum;
  float sum;           // of exp(logit - maximum)
  float target_logit;  // 0 if the target is another member's
  int32_t is_first_largest;
};

// Negative if the target is another member's.
int64_t own_target(const op::HeadLoss& op, int64_t row) {
  const int64_t target = data<int32_t>(op.targets)[row] - op.first_row;
  return target < op.vocabulary() ? target : -1;
}

// If gradients are wanted, leaves exp(logit - maximum) in place of the logits.
RowSummary summarize_row(const Kernels& kernels, const op::HeadLoss& op, int64_t row, float* logits) {
  const int64_t target = own_target(op, row);
  RowSummary summary{kernels.max(logits, op.vocabulary())};
  if (target >= 0) {
    summary.target_logit = logits[target];
    summary.is_first_largest = logits[target] == summary.maximum &&
                               std::find(logits, logits + target, summary.maximum) == logits + target;
  }
  summary.sum = kernels.exp_sum(logits, summary.maximum, wants_gradients(op) ? f32_at(logits) : Floats{},
                                op.vocabulary());
  return summary;
}

// Scores a row from all the members' summaries and, if `dlogits` is present, writes its gradient there.
void score_row(const Kernels& kernels, const op::HeadLoss& op, int64_t row,
               std::span<const RowSummary> summaries, float* exponentials, Floats dlogits) {
  const RowSummary& best = *std::ranges::max_element(summaries, {}, &RowSummary::maximum);
  float sum = 0;
  float margin = best.maximum;
  for (const RowSummary& summary : summaries) {
    sum += summary.sum * std::exp(summary.maximum - best.maximum);
    margin -= summary.target_logit;
  }
  data<float>(op.losses)[row] = std::log(sum) + margin;
  data<int32_t>(op.correct)[row] = best.is_first_largest;
  if (!dlogits) return;
  const float weight = data<float>(op.token_weights)[row];
  const float rescale = std::exp(summaries[op.group.index()].maximum - best.maximum);
  const int64_t target = own_target(op, row);
  const float at_target = target >= 0 ? exponentials[target] * rescale - sum : 0;
  kernels.scale_add(weight * rescale / sum, f32_at(exponentials), {}, dlogits, op.vocabulary());
  if (target >= 0) kernels.scale_add(weight / sum, f32_at(&at_target), {}, dlogits + target, 1);
}

void score_rows(Device& device, const op::HeadLoss& op, std::span<const int64_t> rows, const Tensor& logits,
                const Tensor& dlogits) {
  const Kernels& kernels = device.kernels();
  const auto logits_of = [&](int64_t i) { return data<float>(logits) + i * logits.columns(); };
  std::vector<RowSummary> own(rows.size());
  device.for_each_row(std::ssize(rows), logits.columns(), [&](int64_t i) {
    own[i] = summarize_row(kernels, op, rows[i], logits_of(i));
    // Alone, the row can be finished while it is in cache.
    if (op.group.size() == 1)
      score_row(kernels, op, rows[i], {&own[i], 1}, logits_of(i), matrix(dlogits).at(i));
  });
  if (op.group.size() == 1) return;
  const size_t bytes = own.size() * sizeof(RowSummary);
  const std::vector<Message> all = op.group.all_gather({reinterpret_cast<const char*>(own.data()), bytes});
  if (std::ranges::count(all, bytes, &Message::size) != std::ssize(all))
    fail("head_loss: the ranks are out of step");
  device.for_each_row(std::ssize(rows), logits.columns(), [&](int64_t i) {
    std::vector<RowSummary> summaries(all.size());
    for (size_t member = 0; member < all.size(); ++member)
      std::memcpy(&summaries[member], all[member].data() + i * sizeof(RowSummary), sizeof(RowSummary));
    score_row(kernels, op, rows[i], summaries, logits_of(i), matrix(dlogits).at(i));
  });
}

// Calls body(row of the chunk, token, place in op.extra) for each of the extra logits.
template <class Body>
void for_each_extra(Device& device, const op::HeadLoss& op, std::span<const int64_t> rows, const Body& body) {
  const int32_t* ids = data<int32_t>(op.extra_ids);
  const int64_t count = op.extra_ids.size();
  device.for_each_row(std::ssize(rows), count, [&](int64_t row) {
    for (int64_t i = 0; i < count; ++i) {
      if (ids[i] >= 0) body(row, ids[i], rows[row] * count + i);
    }
  });
}

void score_chunk(Device& device, const op::HeadLoss& op, std::span<const int64_t> rows) {
  const Kernels& kernels = device.kernels();
  const int64_t count = std::ssize(rows);
  const int64_t width = op.x.columns();
  const int64_t vocabulary = op.vocabulary();
  // An odd number of cache lines in a row keeps a tile's rows off the same cache sets.
  const int64_t stride = (ceil_div(vocabulary, 32) | 1) * 32;
  const Tensor logits = device.empty(DType::f32, {count, stride + 16});
  const Tensor x = op.weight ? device.empty(op.x.dtype(), {count, width}) : logits;
  Tensor dlogits;
  if (wants_gradients(op))
    dlogits = x.dtype() == DType::f32 ? logits : device.empty(x.dtype(), {count, stride});

  device.for_each_row(count, width, [&](int64_t i) {
    kernels.scale_add(1, matrix(op.x).at(rows[i]), {}, matrix(x).at(i), width);
  });
  if (op.weight) {
    multiply_by_weight(device,
                       {.rows = count,
                        .columns = vocabulary,
                        .term = {matrix(x), matrix(op.weight).transposed(), width},
                        .out = matrix(logits)},
                       op.weight);
  }
  if (op.extra) {
    for_each_extra(device, op, rows, [&](int64_t row, int32_t token, int64_t place) {
      data<float>(logits)[row * logits.columns() + token] += data<float>(op.extra)[place];
    });
  }
  constexpr auto kTanh = static_cast<int>(op::Nonlinearity::tanh);
  const Tensor uncapped = op.cap > 0 ? device.empty(DType::f32, {count, vocabulary}) : Tensor{};
  device.for_each_row(uncapped ? count : 0, vocabulary, [&](int64_t i) {
    kernels.scale_add(1 / op.cap, matrix(logits).at(i), {}, matrix(uncapped).at(i), vocabulary);
    kernels.activation(kTanh, matrix(uncapped).at(i), {}, matrix(logits).at(i), vocabulary);
    kernels.scale_add(op.cap, matrix(logits).at(i), {}, matrix(logits).at(i), vocabulary);
  });
  score_rows(device, op, rows, logits, dlogits);
  device.for_each_row(uncapped && dlogits ? count : 0, vocabulary, [&](int64_t i) {
    kernels.activation_backward(kTanh, matrix(uncapped).at(i), {}, matrix(dlogits).at(i),
                                matrix(dlogits).at(i), {}, vocabulary);
  });
  if (op.dextra) {
    for_each_extra(device, op, rows, [&](int64_t row, int32_t token, int64_t place) {
      kernels.scale_add(1, matrix(dlogits).at(row, token), {}, floats(op.dextra) + place, 1);
    });
  }
  if (op.dweight) {
    device.multiply({.rows = vocabulary,
                     .columns = width,
                     .term = {matrix(dlogits).transposed(), matrix(x), count},
                     .start = matrix(op.dweight),
                     .out = matrix(op.dweight)});
  }
  if (op.dx && op.weight) {
    multiply_back_by_weight(device,
                            {.rows = count,
                             .columns = width,
                             .term = {matrix(dlogits), matrix(op.weight), vocabulary},
                             .out = matrix(x)},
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
