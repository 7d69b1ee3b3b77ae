#include "shoal/backends/cpu/ops/column_sums.h"
#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/backends/cpu/ops/quantized.h"

namespace shoal::cpu {
namespace {

// The rows of each group that has any; the id is the group's number.
std::vector<Run> rows_of_groups(const Tensor& offsets, int64_t rows) {
  if (rows == 0) return {};
  if (!offsets) return {{0, rows, 0}};
  const int32_t* offset = data<int32_t>(offsets);
  std::vector<Run> groups;
  for (int32_t group = 0; group + 1 < offsets.size(); ++group) {
    const int64_t count = offset[group + 1] - offset[group];
    if (count > 0) groups.push_back({offset[group], count, group});
  }
  return groups;
}

void zero_rows_past(Device& device, const std::vector<Run>& groups, const Tensor& tensor) {
  const int64_t end = groups.empty() ? 0 : groups.back().first + groups.back().count;
  device.zero(matrix(tensor).at(end), (tensor.rows() - end) * tensor.columns());
}

// As [out, in], however it is stored.
Matrix weight_matrix(const op::LinearWeights& weights) {
  return weights.transposed ? matrix(weights.weight).transposed() : matrix(weights.weight);
}

const op::Lora* adapter_of(const op::LinearWeights& weights, int64_t index) {
  const bool exists = index >= 0 && index < std::ssize(weights.adapters) && weights.adapters[index].a;
  return exists ? &weights.adapters[index] : nullptr;
}

// Computes scale * x A' for some rows into `low_rank`, and returns the term that adds it times B' to y.
Term lora_term(Device& device, const op::Lora& lora, const Matrix& x, int64_t rows, const Matrix& low_rank) {
  device.multiply({.rows = rows,
                   .columns = lora.a.rows(),
                   .term = {x, matrix(lora.a).transposed(), lora.a.columns()},
                   .scale = lora.scale,
                   .out = low_rank});
  return {low_rank, matrix(lora.b).transposed(), lora.a.rows()};
}

void forward_group(Device& device, const op::Linear& op, const Run& group) {
  const op::LinearWeights& weights = op.groups[group.id];
  const Matrix x = matrix(op.x);
  const Matrix y = matrix(op.y);
  const std::vector<Run> runs = op.row_adapters
                                    ? runs_of(op.row_adapters, group.first, group.first + group.count)
                                    : std::vector<Run>{{group.first, group.count, 0}};
  Product base{.rows = group.count,
               .columns = op.y.columns(),
               .term = {x.from(group.first), weight_matrix(weights).transposed(), op.x.columns()},
               .start = {floats(weights.bias), 0, 1},
               .out = y.from(group.first)};
  // One adapter for all rows joins the base product; several are added after it.
  const bool is_joined =
      runs.size() == 1 && adapter_of(weights, runs[0].id) != nullptr && !is_quantized(weights.weight.dtype());
  if (!is_joined) multiply_by_weight(device, base, weights.weight);
  for (const Run& run : runs) {
    const op::Lora* lora = adapter_of(weights, run.id);
    if (lora == nullptr) continue;
    const Tensor scratch = op.low_rank ? Tensor{} : device.empty(op.x.dtype(), {run.count, lora->a.rows()});
    const Matrix low_rank = scratch ? matrix(scratch) : matrix(op.low_rank).from(run.first);
    base.extra = lora_term(device, *lora, x.from(run.first), run.count, low_rank);
    const Matrix out = y.from(run.first);
    device.multiply(is_joined ? base : Product{run.count, base.columns, base.extra, {}, 1, out, out});
  }
}

// gradient += left' right, over `rows` rows of both.
void add_outer_products(Device& device, const Matrix& left, const Matrix& right, int64_t rows,
                        const Tensor& gradient) {
  if (!gradient) return;
  device.multiply({.rows = gradient.rows(),
                   .columns = gradient.columns(),
                   .term = {left.transposed(), right, rows},
                   .start = matrix(gradient),
                   .out = matrix(gradient)});
}

void backward_group(Device& device, const op::LinearBackward& op, const Run& group) {
  const op::LinearWeights& weights = op.groups[group.id];
  const op::LinearGrads& grads = op.dgroups[group.id];
  const Matrix x = matrix(op.x).from(group.first);
  const Matrix dy = matrix(op.dy).from(group.first);

  // The gradient passes through the rank, so no full weight gradient is ever formed for an adapter.
  Term through_adapter{};
  Tensor dlow_rank;
  if (const op::Lora* lora = adapter_of(weights, 0)) {
    const int64_t rank = lora->a.rows();
    dlow_rank = device.empty(op.low_rank.dtype(), {group.count, rank});
    device.multiply({.rows = group.count,
                     .columns = rank,
                     .term = {dy, matrix(lora->b), op.dy.columns()},
                     .scale = lora->scale,
                     .out = matrix(dlow_rank)});
    add_outer_products(device, dy, matrix(op.low_rank).from(group.first), group.count, grads.lora_b);
    add_outer_products(device, matrix(dlow_rank), x, group.count, grads.lora_a);
    through_adapter = {matrix(dlow_rank), matrix(lora->a), rank};
  }
  if (op.dx.tensor) {
    const Matrix dx = matrix(op.dx.tensor).from(group.first);
    multiply_back_by_weight(device,
                            {.rows = group.count,
                             .columns = op.dx.tensor.columns(),
                             .term = {dy, weight_matrix(weights), op.dy.columns()},
                             .extra = through_adapter,
                             .start = op.dx.accumulate ? dx : Matrix{},
                             .out = dx},
                            weights.weight);
  }
  add_outer_products(device, weights.transposed ? x : dy, weights.transposed ? dy : x, group.count,
                     grads.weight);
  if (grads.bias) add_column_sums(device, dy, group.count, grads.bias);
}

}  // namespace

void execute(Device& device, const op::Linear& op) {
  const std::vector<Run> groups = rows_of_groups(op.group_offsets, op.x.rows());
  for (const Run& group : groups) forward_group(device, op, group);
  zero_rows_past(device, groups, op.y);
}

void execute(Device& device, const op::LinearBackward& op) {
  const std::vector<Run> groups = rows_of_groups(op.group_offsets, op.dy.rows());
  for (const Run& group : groups) backward_group(device, op, group);
  if (op.dx.tensor && !op.dx.accumulate) zero_rows_past(device, groups, op.dx.tensor);
}

}  // namespace shoal::cpu
