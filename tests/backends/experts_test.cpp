#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/suite.h"

namespace shoal::test {
namespace {

struct RouteCase {
  Ids examples;
  int64_t k;
  bool renormalize = false;
  double capacity_factor = 0;
};

struct RouteReference {
  RouteReference(const RouteCase& rules, const Array& logits)
      : choices(logits.rows * rules.k, -1),
        seats(choices),
        sources(choices),
        weights(logits.rows, rules.k),
        statistics(1, logits.columns + 2),
        rules_(rules),
        experts_(logits.columns),
        is_seated_(choices.size()) {
    for (int64_t first = 0, end = 0; first < logits.rows; first = end) {
      while (end < logits.rows && rules.examples[end] == rules.examples[first]) ++end;
      if (rules.examples[first] != 0) route_example(logits, first, end);
    }
    int32_t row = 0;
    for (int32_t expert = 0; expert < experts_; ++expert) {
      offsets.push_back(row);
      for (size_t i = 0; i < choices.size(); ++i) {
        if (choices[i] != expert || !is_seated_[i]) continue;
        sources[row] = static_cast<int32_t>(i / rules.k);
        seats[i] = row++;
      }
    }
    offsets.push_back(row);
  }

  double balance_loss() const { return statistics[0][experts_]; }
  double z_loss() const { return statistics[0][experts_ + 1]; }

  Ids choices, seats, sources, offsets;
  Array weights, statistics;

 private:
  void choose(int64_t token, const std::vector<double>& probabilities) {
    Ids order(experts_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order,
                             [&](int32_t a, int32_t b) { return probabilities[a] > probabilities[b]; });
    double mass = 0;
    for (int64_t rank = 0; rank < rules_.k; ++rank) mass += probabilities[order[rank]];
    for (int64_t rank = 0; rank < rules_.k; ++rank) {
      choices[token * rules_.k + rank] = order[rank];
      weights[token][rank] = probabilities[order[rank]] / (rules_.renormalize ? mass : 1);
    }
  }

  void route_example(const Array& logits, int64_t first, int64_t end) {
    const auto tokens = static_cast<double>(end - first);
    const auto experts = static_cast<double>(experts_);
    std::vector<double> mean_probabilities(experts_);
    for (int64_t token = first; token < end; ++token) {
      const double log_sum = log_sum_exp(logits[token], experts_);
      std::vector<double> probabilities(logits[token], logits[token + 1]);
      for (double& value : probabilities) value = std::exp(value - log_sum);
      choose(token, probabilities);
      add_scaled(1 / tokens, probabilities.data(), mean_probabilities.data(), experts_);
      statistics[0][experts_ + 1] += log_sum * log_sum;
    }
    const double share = tokens * static_cast<double>(rules_.k) * rules_.capacity_factor / experts;
    const double capacity = share > 0 ? std::max(1.0, std::floor(share)) : kInfinity;
    std::vector<double> counts(experts_);
    for (int64_t rank = 0; rank < rules_.k; ++rank) {
      for (int64_t i = first * rules_.k + rank; i < end * rules_.k; i += rules_.k) {
        is_seated_[i] = ++counts[choices[i]] <= capacity;
        if (!is_seated_[i]) weights.values[i] = 0;
      }
    }
    add_scaled(1, counts.data(), statistics[0], experts_);
    // The example's loss has counts / tokens in it, and is then weighted by its tokens.
    statistics[0][experts_] += experts * dot(counts.data(), mean_probabilities.data(), experts_);
  }

  const RouteCase& rules_;
  int64_t experts_;
  std::vector<bool> is_seated_;
};

op::Route run_route(Rig& rig, const RouteCase& rules, const Input& logits) {
  const Shape shape = {logits.rows, rules.k};
  op::Route route{.logits = rig.in(logits),
                  .examples = rig.in(rules.examples),
                  .renormalize = rules.renormalize,
                  .capacity_factor = static_cast<float>(rules.capacity_factor),
                  .routing = {rig.out(DType::i32, shape), rig.out(DType::i32, shape),
                              rig.out(DType::i32, Shape{logits.rows * rules.k}),
                              rig.out(DType::i32, Shape{logits.columns + 1})},
                  .weights = rig.out(DType::f32, shape),
                  .statistics = rig.backend().zeros(DType::f32, {logits.columns + 2})};
  rig.run(route);
  return route;
}

class Route : public F32Operations {
 protected:
  static void check(const RouteCase& rules, const Input& logits) {
    const RouteReference expected(rules, logits);
    Array twice = expected.statistics;
    add_scaled(1, expected.statistics[0], twice[0], twice.columns);
    on_every_backend([&](Rig& rig) {
      const op::Route route = run_route(rig, rules, logits);
      rig.expect("choices", route.routing.choices, expected.choices);
      rig.expect("seats", route.routing.seats, expected.seats);
      rig.expect("sources", route.routing.sources, expected.sources);
      rig.expect("offsets", route.routing.offsets, expected.offsets);
      rig.expect("weights", route.weights, expected.weights);
      rig.run(route);
      rig.expect("statistics", route.statistics, twice);
    });
  }

  // Against central differences of the reference.
  void check_backward(const RouteCase& rules, int64_t experts, float balance, float z) {
    constexpr double kStep = 1e-6;
    constexpr float kTokenWeight = 0.25F;
    const Input logits = random(DType::f32, std::ssize(rules.examples), experts, 2);
    const Input dweights = random(DType::f32, logits.rows, rules.k);
    const auto loss_after_moving = [&](size_t index, double step) {
      Array moved = logits;
      moved.values[index] += step;
      const RouteReference routed(rules, moved);
      return dot(routed.weights[0], dweights[0], logits.rows * rules.k) +
             kTokenWeight * (balance * routed.balance_loss() + z * routed.z_loss());
    };
    Array dlogits(logits.rows, experts);
    for (size_t i = 0; i < logits.values.size(); ++i) {
      dlogits.values[i] = (loss_after_moving(i, kStep) - loss_after_moving(i, -kStep)) / (2 * kStep);
    }
    on_every_backend([&](Rig& rig) {
      const op::Route route = run_route(rig, rules, logits);
      const op::RouteBackward backward{route.logits,
                                       route.examples,
                                       route.routing,
                                       rig.in(dweights),
                                       rig.scalar(kTokenWeight),
                                       rules.renormalize,
                                       balance,
                                       z,
                                       rig.out(DType::f32, logits)};
      rig.run(backward);
      rig.expect("dlogits", backward.dlogits, dlogits);
    });
  }
};

TEST_F(Route, ExamplesWithPadding) {
  const Ids examples = repeated_ids({{0, 1}, {1, 140}, {2, 1}, {0, 2}, {1, 13}});
  check({examples, 2, true}, random(DType::f32, 157, 17, 4));
  check({examples, 3}, random(DType::f32, 157, 3, 4));
  check({{1}, 1}, random(DType::f32, 1, 1));
  check({{0, 0}, 1}, random(DType::f32, 2, 4));
}

TEST_F(Route, CapacityIsPerExampleAndFirstChoicesSitFirst) {
  const Ids examples = repeated_ids({{1, 23}, {2, 1}, {0, 1}, {3, 12}});
  check({examples, 2, true, 0.75}, random(DType::f32, 37, 5, 2));
  check({examples, 2, false, 0.01}, random(DType::f32, 37, 5, 2));
}

// 0.7 is a little less in f32, and 20 x 0.7 / 2 must still be 7.
TEST_F(Route, TiesGoToTheLowerIndexAndAWholeCapacityIsNotRoundedDown) {
  check({Ids(20, 1), 1, false, 0.7}, {Array(20, 2), DType::f32});
  check({{1}, 3}, {Array({1, 2, -kInfinity, 2, 1, 1}), DType::f32});
}

TEST_F(Route, EvenRoutingGivesKAndFourZeroLogitsTheirZLoss) {
  Array even(2, 4);
  even.values = {1, 1, 0, 0, 0, 0, 1, 1};
  on_every_backend([&](Rig& rig) {
    const op::Route balanced = run_route(rig, {{1, 1}, 2}, {even, DType::f32});
    EXPECT_NEAR(rig.floats("statistics", balanced.statistics)[4] / 2, 2, 1e-6);
    const op::Route zeros = run_route(rig, {{1}, 2}, {Array(1, 4), DType::f32});
    EXPECT_NEAR(rig.floats("statistics", zeros.statistics)[5], 1.92181, 1e-5);
  });
}

TEST_F(Route, NaNLogitsGiveSoundIndicesAndNaNWeights) {
  on_every_backend([&](Rig& rig) {
    const op::Route route = run_route(rig, {{1}, 2}, {Array(1, 3, kNaN), DType::f32});
    rig.expect("choices", route.routing.choices, Ids{0, 1});
    rig.expect("offsets", route.routing.offsets, Ids{0, 1, 2, 2});
    rig.expect("weights", route.weights, Array(1, 2, kNaN));
  });
}

TEST_F(Route, Backward) {
  const Ids examples = {1, 1, 1, 1, 1, 0, 2, 2, 2};
  check_backward({examples, 2}, 5, 0, 0);
  check_backward({examples, 2, true}, 5, 0.5F, 0);
  check_backward({examples, 3, true, 0.8}, 5, 0.3F, 0.1F);
  check_backward({examples, 1, false, 1}, 3, 0, 0.2F);
}

TEST_P(Operations, CombineAndItsBackward) {
  constexpr int64_t kTokens = 41;
  constexpr int64_t kChoices = 8;
  constexpr int64_t kWidth = 67;
  const RouteCase rules{repeated_ids({{1, kTokens - 2}, {0, 2}}), kChoices, true, 0.9};
  const Ids seats = RouteReference(rules, random(DType::f32, kTokens, 11)).seats;
  const Input weights = random(DType::f32, kTokens, kChoices);
  const Input rows = random(dtype(), kTokens * kChoices, kWidth);
  const Input dy = random(dtype(), kTokens, kWidth);
  Array y(kTokens, kWidth);
  Array drows(rows.rows, kWidth);
  Array dweights(kTokens, kChoices);
  for (int64_t i = 0; i < std::ssize(seats); ++i) {
    if (seats[i] < 0) continue;
    add_scaled(weights.values[i], rows[seats[i]], y[i / kChoices], kWidth);
    add_scaled(weights.values[i], dy[i / kChoices], drows[seats[i]], kWidth);
    dweights.values[i] = dot(dy[i / kChoices], rows[seats[i]], kWidth);
  }
  on_every_backend([&](Rig& rig) {
    const op::Combine combine{rig.in(rows), rig.in(seats, {kTokens, kChoices}), rig.in(weights),
                              rig.out(dtype(), y)};
    const op::CombineBackward backward{combine.rows, combine.seats,          combine.weights,
                                       rig.in(dy),   rig.out(dtype(), rows), rig.out(DType::f32, weights)};
    rig.run(combine);
    rig.run(backward);
    rig.expect("y", combine.y, y);
    rig.expect("drows", backward.drows, drows);
    rig.expect("dweights", backward.dweights, dweights);
  });
}

}  // namespace
}  // namespace shoal::test
