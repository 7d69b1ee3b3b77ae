#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backends/suite.h"
#include "support/errors.h"

namespace shoal::test {
namespace {

struct AdapterValues {
  Input a, b;
  float scale = 1;
};

struct LayerValues {
  Input weight, bias;
  bool transposed = false;
  std::vector<AdapterValues> adapters;
};

struct LayerGradients {
  Array weight, bias, lora_a, lora_b;
};

struct LinearCase {
  int64_t rows, in, out;
  bool transposed = false;
  bool bias = false;
  std::vector<int64_t> ranks;  // 0 is an adapter that leaves the layer alone
  Ids offsets;
  Ids row_adapters;
  bool accumulate = false;
  bool other_weight_type = false;
  bool other_result_type = false;

  // -1 past the last group.
  int64_t group_of(int64_t row) const {
    if (offsets.empty()) return 0;
    const auto next = std::ranges::upper_bound(offsets, row);
    return next == offsets.end() ? -1 : next - offsets.begin() - 1;
  }
};

// y += scale * M x, or M' x if transposed.
void add_product(const Array& matrix, bool transposed, double scale, const double* x, double* y) {
  for (int64_t row = 0; row < matrix.rows; ++row) {
    if (transposed) {
      add_scaled(scale * x[row], matrix[row], y, matrix.columns);
    } else {
      y[row] += scale * dot(matrix[row], x, matrix.columns);
    }
  }
}

// sum += left right'
void add_outer(const double* left, const double* right, Array& sum) {
  for (int64_t row = 0; row < sum.rows; ++row) add_scaled(left[row], right, sum[row], sum.columns);
}

const AdapterValues* adapter_at(const LayerValues& layer, int64_t index) {
  const bool exists = index >= 0 && index < std::ssize(layer.adapters) && layer.adapters[index].a;
  return exists ? &layer.adapters[index] : nullptr;
}

std::vector<double> low_rank_of(const AdapterValues& adapter, const double* x) {
  std::vector<double> low_rank(adapter.a.rows);
  add_product(adapter.a, false, adapter.scale, x, low_rank.data());
  return low_rank;
}

Array linear_reference(const LinearCase& sizes, const std::vector<LayerValues>& layers, const Array& x) {
  Array y(sizes.rows, sizes.out);
  for (int64_t row = 0; row < sizes.rows && sizes.group_of(row) >= 0; ++row) {
    const LayerValues& layer = layers[sizes.group_of(row)];
    add_product(layer.weight, layer.transposed, 1, x[row], y[row]);
    if (layer.bias) add_scaled(1, layer.bias[0], y[row], sizes.out);
    if (const auto* adapter = adapter_at(layer, sizes.row_adapters.empty() ? 0 : sizes.row_adapters[row])) {
      add_product(adapter->b, false, 1, low_rank_of(*adapter, x[row]).data(), y[row]);
    }
  }
  return y;
}

void add_row_gradients(const LayerValues& layer, const double* x, const double* dy, double* dx,
                       LayerGradients& sums) {
  add_product(layer.weight, !layer.transposed, 1, dy, dx);
  add_outer(layer.transposed ? x : dy, layer.transposed ? dy : x, sums.weight);
  if (layer.bias) add_scaled(1, dy, sums.bias[0], sums.bias.columns);
  if (const AdapterValues* adapter = adapter_at(layer, 0)) {
    std::vector<double> through(adapter->a.rows);
    add_product(adapter->b, true, adapter->scale, dy, through.data());
    add_product(adapter->a, true, 1, through.data(), dx);
    add_outer(through.data(), x, sums.lora_a);
    add_outer(dy, low_rank_of(*adapter, x).data(), sums.lora_b);
  }
}

std::vector<op::LinearWeights> upload_layers(Rig& rig, const std::vector<LayerValues>& layers) {
  std::vector<op::LinearWeights> groups;
  for (const LayerValues& layer : layers) {
    groups.push_back({rig.in(layer.weight), rig.in(layer.bias, {layer.bias.columns}), layer.transposed});
    for (const AdapterValues& adapter : layer.adapters) {
      groups.back().adapters.push_back({rig.in(adapter.a), rig.in(adapter.b), adapter.scale});
    }
  }
  return groups;
}

class Linear : public Operations {
 protected:
  void check(const LinearCase& sizes) {
    SCOPED_TRACE(fmt::format("{} rows, {} in, {} out", sizes.rows, sizes.in, sizes.out));
    sizes_ = sizes;
    result_type_ = sizes.other_result_type ? other_dtype() : dtype();
    layers_.resize(sizes.offsets.empty() ? 1 : sizes.offsets.size() - 1);
    for (LayerValues& layer : layers_) layer = random_layer();
    x_ = random(dtype(), sizes.rows, sizes.in);
    const Array y = linear_reference(sizes, layers_, x_);
    const bool has_backward = sizes.row_adapters.empty();
    const int steps = sizes.ranks.empty() ? if_accelerator(result_type_ == DType::bf16 ? 1 : 0)
                                          : if_bf16(has_backward ? 1 : 2);
    if (has_backward) prepare_backward();

    on_every_backend([&](Rig& rig) {
      op::Linear forward{rig.in(x_), upload_layers(rig, layers_), rig.in(sizes.offsets),
                         rig.in(sizes.row_adapters), rig.out(result_type_, y)};
      if (has_backward && !sizes.ranks.empty()) {
        forward.low_rank = rig.out(dtype(), Shape{sizes.rows, sizes.ranks[0]});
      }
      rig.run(forward);
      rig.expect("y", forward.y, y, steps);
      if (has_backward) check_backward(rig, forward, steps);
    });
  }

 private:
  LayerValues random_layer() {
    const DType type = sizes_.other_weight_type ? other_dtype() : dtype();
    LayerValues layer{.weight = sizes_.transposed ? random(type, sizes_.in, sizes_.out)
                                                  : random(type, sizes_.out, sizes_.in),
                      .bias = sizes_.bias ? random(type, 1, sizes_.out) : Input{},
                      .transposed = sizes_.transposed};
    for (const int64_t rank : sizes_.ranks) {
      layer.adapters.push_back(rank == 0 ? AdapterValues{}
                                         : AdapterValues{random(dtype(), rank, sizes_.in),
                                                         random(dtype(), sizes_.out, rank), 0.7F});
    }
    return layer;
  }

  // Gradients of parameters start from noise, since they are added to.
  void prepare_backward() {
    const auto noise = [this](const Array& like) { return random(DType::f32, like.rows, like.columns); };
    dy_ = random(dtype(), sizes_.rows, sizes_.out);
    dx_start_ = sizes_.accumulate ? random(result_type_, sizes_.rows, sizes_.in) : Input{};
    dx_ = sizes_.accumulate ? static_cast<const Array&>(dx_start_) : Array(sizes_.rows, sizes_.in);
    const AdapterValues adapter = sizes_.ranks.empty() ? AdapterValues{} : layers_[0].adapters[0];
    start_ = {noise(layers_[0].weight), noise(layers_[0].bias)};
    adapter_start_ = {noise(adapter.a), noise(adapter.b)};
    sums_.assign(layers_.size(), {start_.weight, start_.bias, adapter_start_.a, adapter_start_.b});
    for (int64_t row = 0; row < sizes_.rows && sizes_.group_of(row) >= 0; ++row) {
      const int64_t group = sizes_.group_of(row);
      add_row_gradients(layers_[group], x_[row], dy_[row], dx_[row], sums_[group]);
    }
  }

  void check_backward(Rig& rig, const op::Linear& forward, int steps) {
    op::LinearBackward backward{
        .x = forward.x,
        .groups = forward.groups,
        .group_offsets = forward.group_offsets,
        .low_rank = forward.low_rank,
        .dy = rig.in(dy_),
        .dx = {sizes_.accumulate ? rig.in(dx_start_) : rig.out(result_type_, dx_), sizes_.accumulate}};
    for (size_t group = 0; group < layers_.size(); ++group) {
      backward.dgroups.push_back({rig.in(start_.weight), rig.in(start_.bias, {sizes_.out}),
                                  rig.in(adapter_start_.a), rig.in(adapter_start_.b)});
    }
    rig.run(backward);
    rig.expect("dx", backward.dx.tensor, dx_, steps);
    for (size_t group = 0; group < layers_.size(); ++group) {
      const op::LinearGrads& found = backward.dgroups[group];
      rig.expect("dweight", found.weight, sums_[group].weight);
      if (found.bias) rig.expect("dbias", found.bias, sums_[group].bias);
      if (found.lora_a) rig.expect("dlora_a", found.lora_a, sums_[group].lora_a, steps);
      if (found.lora_b) rig.expect("dlora_b", found.lora_b, sums_[group].lora_b, steps);
    }
  }

  LinearCase sizes_{};
  DType result_type_ = DType::f32;
  std::vector<LayerValues> layers_;
  Input x_, dy_, dx_start_;
  LayerValues start_;
  AdapterValues adapter_start_;
  Array dx_;
  std::vector<LayerGradients> sums_;
};

INSTANTIATE_TEST_SUITE_P(In, Linear, both_dtypes(), dtype_label);

TEST_P(Linear, SizesAroundVectorsAndTiles) {
  check({1, 1, 1, false, true});
  check({17, 1, 15});
  check({19, 33, 1, true});
  check({18, 32, 64, false, true});
  check({20, 31, 65, true, true});
  check({21, 63, 47});
  check({22, 18, 129, true});
  check({23, 66, 17, false, true});
}

// Forward and backward between them put each size in each role: rows, depth and columns.
TEST_P(Linear, SizesAroundBlocks) {
  check({.rows = 1027, .in = 7, .out = 9, .bias = true});
  check({.rows = 19, .in = 643, .out = 11, .accumulate = true});
  check({.rows = 17, .in = 10, .out = 1026, .transposed = true, .bias = true});
  check({.rows = 97, .in = 9, .out = 385});
}

TEST_P(Linear, FewRows) {
  check({.rows = 1, .in = 259, .out = 131, .bias = true});
  check({.rows = 2, .in = 64, .out = 16, .ranks = {4}});
  check({.rows = 4, .in = 97, .out = 101, .bias = true, .ranks = {3}});
  check({.rows = 16, .in = 67, .out = 35, .transposed = true, .accumulate = true});
}

TEST_P(Linear, Adapter) {
  check({.rows = 37, .in = 45, .out = 67, .bias = true, .ranks = {16}});
  check({.rows = 29, .in = 40, .out = 40, .transposed = true, .ranks = {5}, .accumulate = true});
  check({.rows = 18, .in = 650, .out = 7, .ranks = {1}});
  check({.rows = 19, .in = 9, .out = 21, .ranks = {131}});  // too deep to join the weight's last block
}

TEST_P(Linear, MixedTypes) {
  check({.rows = 19, .in = 37, .out = 70, .bias = true, .ranks = {4}, .other_weight_type = true});
  check({.rows = 5, .in = 37, .out = 21, .bias = true, .other_weight_type = true});
  check({.rows = 19, .in = 38, .out = 70, .bias = true, .accumulate = true, .other_result_type = true});
}

TEST_P(Linear, GroupsSomeEmptyWithRowsLeftOver) {
  check({.rows = 50, .in = 33, .out = 41, .bias = true, .offsets = {0, 0, 1, 30, 30, 43, 43}});
  check({.rows = 30, .in = 18, .out = 9, .ranks = {3}, .offsets = {0, 20, 27}, .accumulate = true});
  check({.rows = 3, .in = 5, .out = 7, .offsets = {0, 0, 0}});
}

TEST_P(Linear, AdapterForEachRow) {
  const Ids mixed = repeated_ids({{2, 1}, {-1, 2}, {0, 19}, {1, 3}, {2, 6}});
  check({.rows = 31, .in = 35, .out = 37, .bias = true, .ranks = {4, 0, 7}, .row_adapters = mixed});
  check({.rows = 31, .in = 9, .out = 8, .ranks = {4, 0, 7}, .offsets = {0, 9, 28}, .row_adapters = mixed});
  check({.rows = 2, .in = 9, .out = 8, .ranks = {4, 2}, .row_adapters = {1, 1}});
}

TEST_P(Operations, FrozenLinearNeedsNoInputForItsBackward) {
  const Input weight = random(dtype(), 5, 7);
  const Input dy = random(dtype(), 1, 5);
  Array dx(1, 7);
  add_product(weight, true, 1, dy[0], dx[0]);
  on_every_backend([&](Rig& rig) {
    const op::LinearBackward backward{
        .groups = {{rig.in(weight)}}, .dy = rig.in(dy), .dx = {rig.out(dtype(), dx)}, .dgroups = {{}}};
    rig.run(backward);
    rig.expect("dx", backward.dx.tensor, dx);
  });
}

TEST_P(Operations, LinearOfNoRowsLeavesGradientsAlone) {
  const Input weight = random(DType::f32, 40, 7);
  on_every_backend([&](Rig& rig) {
    const op::Linear forward{.x = rig.out(dtype(), Shape{0, 7}),
                             .groups = {{rig.in(weight)}},
                             .y = rig.out(dtype(), Shape{0, 40})};
    const op::LinearBackward backward{
        .x = forward.x, .groups = forward.groups, .dy = forward.y, .dgroups = {{rig.in(weight)}}};
    rig.run(forward);
    rig.run(backward);
    rig.expect("dweight", backward.dgroups[0].weight, weight);
  });
}

TEST_P(Operations, LinearKeepsNonFiniteInputToItsRow) {
  for (const int64_t rows : {3, 19}) {
    Array values = random(dtype(), rows, 9);
    values[1][0] = kNaN;  // next in memory to the odd end of row 0
    values[2][8] = kInfinity;
    const Input x(values, dtype());
    const LayerValues layer{random(dtype(), 5, 9)};
    const Array y = linear_reference({rows, 9, 5}, {layer}, x);
    on_every_backend([&](Rig& rig) {
      const op::Linear linear{
          .x = rig.in(x), .groups = upload_layers(rig, {layer}), .y = rig.out(dtype(), y)};
      rig.run(linear);
      rig.expect("y", linear.y, y);
    });
  }
}

// ---- The head

// Some are negative, and some 0.
float token_weight_of(int64_t row) { return 0.25F - 0.125F * static_cast<float>(row % 5); }

struct HeadReference {
  HeadReference(const Array& x, const Array& weight, const Ids& targets, Array start)
      : losses(1, x.rows), correct(x.rows), dx(x.rows, x.columns), dweight(std::move(start)) {
    for (int64_t row = 0; row < x.rows; ++row) {
      if (targets[row] < 0) continue;
      std::vector<double> logits(weight.rows);
      add_product(weight, false, 1, x[row], logits.data());
      const double log_sum = log_sum_exp(logits.data(), weight.rows);
      losses[0][row] = log_sum - logits[targets[row]];
      correct[row] = std::ranges::max_element(logits) - logits.begin() == targets[row] ? 1 : 0;
      for (double& logit : logits) logit = token_weight_of(row) * std::exp(logit - log_sum);
      logits[targets[row]] -= token_weight_of(row);
      add_product(weight, true, 1, logits.data(), dx[row]);
      add_outer(logits.data(), x[row], dweight);
    }
  }

  Array losses;
  Ids correct;
  Array dx, dweight;
};

op::HeadLoss head_loss_of(Rig& rig, const Input& x, const Input& weight, const Ids& targets) {
  Array token_weights(1, x.rows);
  for (int64_t row = 0; row < x.rows; ++row) token_weights[0][row] = token_weight_of(row);
  return {.x = rig.in(x),
          .weight = rig.in(weight),
          .targets = rig.in(targets),
          .token_weights = rig.in(Input(token_weights, DType::f32), Shape{x.rows}),
          .losses = rig.out(DType::f32, Shape{x.rows}),
          .correct = rig.out(DType::i32, Shape{x.rows})};
}

class Head : public Operations {
 protected:
  void check(const Input& x, const Input& weight, const Ids& targets, bool wants_dx, bool wants_dweight) {
    SCOPED_TRACE(fmt::format("{} rows, {} tokens", x.rows, weight.rows));
    const Input start = random(DType::f32, weight.rows, weight.columns, 0.1);
    const HeadReference expected(x, weight, targets, start);
    on_every_backend([&](Rig& rig) {
      op::HeadLoss head = head_loss_of(rig, x, weight, targets);
      if (wants_dx) head.dx = rig.out(dtype(), x);
      if (wants_dweight) head.dweight = rig.in(start);
      rig.run(head);
      rig.expect("losses", head.losses, expected.losses);
      rig.expect("correct", head.correct, expected.correct);
      if (wants_dx) rig.expect("dx", head.dx, expected.dx, if_bf16(1));
      if (wants_dweight) rig.expect("dweight", head.dweight, expected.dweight, if_bf16(1));
    });
  }
};

INSTANTIATE_TEST_SUITE_P(In, Head, both_dtypes(), dtype_label);

TEST_P(Head, SeveralChunksWithUnlabelledRows) {
  check(random(dtype(), 750, 9), random(dtype(), 13, 9), random_ids(750, -1, 13), true, true);
}

TEST_P(Head, VocabularyOverABlock) {
  check(random(dtype(), 19, 10, 3), random(dtype(), 1031, 10, 3), random_ids(19, 0, 1031), true, true);
}

TEST_P(Head, EachGradientIsOptional) {
  const Input x = random(dtype(), 3, 17);
  const Input weight = random(dtype(), 33, 17);
  check(x, weight, {32, -100, 0}, false, false);
  check(x, weight, {32, -100, 0}, true, false);
  check(x, weight, {32, -100, 0}, false, true);
  check(x, weight, {-1, -1, -1}, true, true);
}

TEST_P(Head, OnlyTheFirstOfTiedLogitsIsCorrectAndHugeOnesDoNotOverflow) {
  Array weight(4, 1);
  weight.values = {-500, 500, 500, 2};
  check({Array(4, 1, 1), dtype()}, {weight, dtype()}, {0, 1, 2, 3}, true, true);
}

TEST_P(Head, NaNReachesTheLossOfItsRowAlone) {
  Array values = random(dtype(), 3, 5);
  values[0][2] = values[2][0] = kNaN;
  const Input x(values, dtype());
  const Input weight = random(dtype(), 21, 5);
  const Ids targets = {4, 5, -1};
  const HeadReference expected(x, weight, targets, weight);
  on_every_backend([&](Rig& rig) {
    const op::HeadLoss head = head_loss_of(rig, x, weight, targets);
    rig.run(head);
    rig.expect("losses", head.losses, expected.losses);
  });
}

TEST_P(Head, RefusesATargetOutsideTheVocabulary) {
  const Input x = random(dtype(), 1, 2);
  const Input weight = random(dtype(), 3, 2);
  on_every_backend([&](Rig& rig) { EXPECT_ERROR(rig.run(head_loss_of(rig, x, weight, {3})), "target 3"); });
}

}  // namespace
}  // namespace shoal::test
