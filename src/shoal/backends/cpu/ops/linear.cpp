#include <array>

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

// An operation's products, in stages that each read only what earlier stages wrote. Those of all experts
// share a job, so that many threads can be kept busy without cutting any one product small.
class ProductStages {
 public:
  explicit ProductStages(Device& device) : device_(device) {}

  void add(size_t stage, const Product& product) { stages_.at(stage).products.push_back(product); }
  // With `weight` for its b; see quantized.h.
  void add_by_weight(size_t stage, const Product& product, const Tensor& weight,
                     decltype(&multiply_by_weight) multiply) {
    if (is_quantized(weight.dtype())) {
      stages_.at(stage).quantized.push_back({product, weight, multiply});
    } else {
      add(stage, product);
    }
  }
  // It lasts as long as this.
  Matrix scratch(DType dtype, Shape shape) {
    return matrix(scratch_.emplace_back(device_.empty(dtype, std::move(shape))));
  }

  void run() const {
    for (const Stage& stage : stages_) {
      for (const ByWeight& each : stage.quantized) each.multiply(device_, each.product, each.weight);
      device_.multiply(stage.products);
    }
  }

 private:
  struct ByWeight {
    Product product;
    Tensor weight;
    decltype(&multiply_by_weight) multiply;
  };
  struct Stage {
    std::vector<Product> products;
    std::vector<ByWeight> quantized;
  };

  Device& device_;
  std::array<Stage, 3> stages_;
  std::vector<Tensor> scratch_;
};

void add_forward(ProductStages& stages, const op::Linear& op, const Run& group) {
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
               .out = y.from(group.first),
               .may_narrow = !weights.is_exact};
  for (const Run& run : runs) {
    const op::Lora* lora = adapter_of(weights, run.id);
    if (lora == nullptr) continue;
    const int64_t rank = lora->a.rows();
    const Matrix low_rank =
        op.low_rank ? matrix(op.low_rank).from(run.first) : stages.scratch(op.x.dtype(), {run.count, rank});
    stages.add(0, {.rows = run.count,
                   .columns = rank,
                   .term = {x.from(run.first), matrix(lora->a).transposed(), lora->a.columns()},
                   .scale = lora->scale,
                   .out = low_rank});
    const Term adapted{low_rank, matrix(lora->b).transposed(), rank};
    // One adapter for all rows joins the base product; several are added after it.
    if (runs.size() == 1 && !is_quantized(weights.weight.dtype())) {
      base.extra = adapted;
    } else {
      stages.add(2, {run.count, base.columns, adapted, {}, 1, y.from(run.first), y.from(run.first)});
    }
  }
  stages.add_by_weight(1, base, weights.weight, multiply_by_weight);
}

// gradient += left' right, over `rows` rows of both.
void add_outer_products(ProductStages& stages, const Matrix& left, const Matrix& right, int64_t rows,
                        const Tensor& gradient, bool may_narrow = false) {
  if (!gradient) return;
  stages.add(1, {.rows = gradient.rows(),
                 .columns = gradient.columns(),
                 .term = {left.transposed(), right, rows},
                 .start = matrix(gradient),
                 .out = matrix(gradient),
                 .may_narrow = may_narrow});
}

void add_backward(ProductStages& stages, const op::LinearBackward& op, const Run& group) {
  const op::LinearWeights& weights = op.groups[group.id];
  const op::LinearGrads& grads = op.dgroups[group.id];
  const Matrix x = matrix(op.x).from(group.first);
  const Matrix dy = matrix(op.dy).from(group.first);

  // The gradient passes through the rank, so no full weight gradient is ever formed for an adapter.
  Term through_adapter{};
  if (const op::Lora* lora = adapter_of(weights, 0)) {
    const int64_t rank = lora->a.rows();
    const Matrix dlow_rank = stages.scratch(op.low_rank.dtype(), {group.count, rank});
    stages.add(0, {.rows = group.count,
                   .columns = rank,
                   .term = {dy, matrix(lora->b), op.dy.columns()},
                   .scale = lora->scale,
                   .out = dlow_rank});
    add_outer_products(stages, dy, matrix(op.low_rank).from(group.first), group.count, grads.lora_b);
    add_outer_products(stages, dlow_rank, x, group.count, grads.lora_a);
    through_adapter = {dlow_rank, matrix(lora->a), rank};
  }
  if (op.dx.tensor) {
    const Matrix dx = matrix(op.dx.tensor).from(group.first);
    stages.add_by_weight(1,
                         {.rows = group.count,
                          .columns = op.dx.tensor.columns(),
                          .term = {dy, weight_matrix(weights), op.dy.columns()},
                          .extra = through_adapter,
                          .start = op.dx.accumulate ? dx : Matrix{},
                          .out = dx,
                          .may_narrow = !weights.is_exact},
                         weights.weight, multiply_back_by_weight);
  }
  add_outer_products(stages, weights.transposed ? x : dy, weights.transposed ? dy : x, group.count,
                     grads.weight, !weights.is_exact);
}

}  // namespace

void execute(Device& device, const op::Linear& op) {
  const std::vector<Run> groups = rows_of_groups(op.group_offsets, op.x.rows());
  ProductStages stages(device);
  for (const Run& group : groups) add_forward(stages, op, group);
  stages.run();
  zero_rows_past(device, groups, op.y);
}

void execute(Device& device, const op::LinearBackward& op) {
  const std::vector<Run> groups = rows_of_groups(op.group_offsets, op.dy.rows());
  ProductStages stages(device);
  for (const Run& group : groups) {
    add_backward(stages, op, group);
    if (const Tensor& dbias = op.dgroups[group.id].bias)
      add_column_sums(device, matrix(op.dy).from(group.first), group.count, dbias);
  }
  stages.run();
  if (op.dx.tensor && !op.dx.accumulate) zero_rows_past(device, groups, op.dx.tensor);
}

void execute(Device& device, const op::HeadLinear& op) {
  const int64_t inputs = op.x.columns() / op.heads;
  const int64_t outputs = op.y.columns() / op.heads;
  std::vector<Product> products;
  for (int64_t head = 0; head < op.heads; ++head) {
    const Matrix rows = matrix(op.weight).from(head * (op.weight.rows() / op.heads) + op.rows.first);
    products.push_back(
        {.rows = op.x.rows(),
         .columns = outputs,
         .term = {matrix(op.x).from(0, head * inputs), op.transposed ? rows : rows.transposed(), inputs},
         .out = matrix(op.y).from(0, head * outputs)});
  }
  device.multiply(products);
}

}  // namespace shoal::cpu
