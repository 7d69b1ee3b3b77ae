#include <algorithm>
#include <cmath>

#include "backends/suite.h"

namespace shoal::test {
namespace {

struct Filters {
  double temperature = 1;
  double top_k = 0;
  double top_p = 1;
  double min_p = 0;
};

// Draws from the same logits in every row, with uniforms spread evenly from 0 to just under 1.
op::Sample sample_of(Rig& rig, const std::vector<double>& logits, const Filters& filters, int64_t rows = 1) {
  Array repeated(rows, std::ssize(logits));
  Array settings(rows, op::kSampleSettings);
  for (int64_t row = 0; row < rows; ++row) {
    std::ranges::copy(logits, repeated[row]);
    settings[row][op::kTemperature] = filters.temperature;
    settings[row][op::kTopK] = filters.top_k;
    settings[row][op::kTopP] = filters.top_p;
    settings[row][op::kMinP] = filters.min_p;
    settings[row][op::kUniform] = row == 0 ? 0 : (1 - 0x1p-24) * row / (rows - 1);
  }
  return {.logits = rig.in({repeated, DType::f32}),
          .settings = rig.in({settings, DType::f32}),
          .tokens = rig.out(DType::i32, Shape{rows}),
          .log_probs = rig.out(DType::f32, Shape{rows})};
}

class Sample : public F32Operations {
 protected:
  // Evenly spread uniforms give each token its share of the draws, give or take one at either end.
  static void check_shares(const std::vector<double>& probabilities, const Filters& filters,
                           const std::vector<double>& weights) {
    constexpr int64_t kDraws = 200;
    std::vector<double> logits = probabilities;
    for (double& logit : logits) logit = std::log(logit) + 5;
    const double total = dot(weights.data(), Array(1, std::ssize(weights), 1)[0], std::ssize(weights));
    on_every_backend([&](Rig& rig) {
      const op::Sample sample = sample_of(rig, logits, filters, kDraws);
      rig.run(sample);
      const Ids tokens = rig.backend().download_ints(sample.tokens);
      for (int32_t token = 0; token < std::ssize(weights); ++token) {
        const auto draws = std::count(tokens.begin(), tokens.end(), token);
        EXPECT_NEAR(draws, kDraws * weights[token] / total, weights[token] > 0 ? 2 : 0) << "token " << token;
      }
      Array log_probs(1, kDraws);
      for (int64_t row = 0; row < kDraws; ++row) log_probs[0][row] = std::log(probabilities.at(tokens[row]));
      rig.expect("log_probs", sample.log_probs, log_probs);
    });
  }

  static void expect_tokens(Rig& rig, const op::Sample& sample, const Ids& tokens) {
    rig.run(sample);
    rig.expect("tokens", sample.tokens, tokens);
  }
};

TEST_F(Sample, TemperatureShapesTheDistribution) {
  check_shares({0, 0.1, 0.4, 0.2, 0.3, 0}, {}, {0, 1, 4, 2, 3, 0});
  check_shares({0.1, 0.4, 0.2, 0.3}, {.temperature = 0.5}, {1, 16, 4, 9});
}

TEST_F(Sample, EachFilter) {
  const std::vector<double> probabilities = {0.1, 0.4, 0.2, 0.3};
  check_shares(probabilities, {.top_k = 2}, {0, 4, 0, 3});
  check_shares(probabilities, {.top_k = 99}, {1, 4, 2, 3});
  check_shares(probabilities, {.top_p = 0.71}, {0, 4, 2, 3});
  check_shares(probabilities, {.top_p = 0.69}, {0, 4, 0, 3});
  check_shares(probabilities, {.top_p = 0}, {0, 1, 0, 0});
  check_shares(probabilities, {.min_p = 0.45}, {0, 4, 2, 3});
  check_shares(probabilities, {.min_p = 1}, {0, 1, 0, 0});
  check_shares({0.25, 0.25, 0.25, 0.25}, {.top_k = 3}, {1, 1, 1, 0});
}

TEST_F(Sample, FiltersApplyInOrder) {
  const std::vector<double> probabilities = {0.1, 0.4, 0.2, 0.3};
  check_shares(probabilities, {.top_k = 3, .top_p = 0.75}, {0, 4, 0, 3});   // 7/9 of what top-k leaves
  check_shares(probabilities, {.top_p = 0.5, .min_p = 0.6}, {0, 4, 0, 3});  // not 4/7 of what min-p leaves
  check_shares(probabilities, {.temperature = 0.5, .top_p = 0.5}, {0, 1, 0, 0});
}

TEST_F(Sample, FiltersFindTheirTokensInALargeVocabulary) {
  constexpr int32_t kSize = 20'011;
  constexpr int32_t kStride = 7919;
  std::vector<double> logits(kSize);
  for (int64_t rank = 0; rank < kSize; ++rank)
    logits[rank * kStride % kSize] = -0.01 * static_cast<double>(rank);
  const auto expect_draws = [&](Rig& rig, const Filters& filters, double kept_share) {
    const op::Sample sample = sample_of(rig, logits, filters, 5);
    rig.run(sample);
    const Ids tokens = rig.backend().download_ints(sample.tokens);
    for (int row = 0; row < 4; ++row)
      EXPECT_EQ(tokens[row],
                static_cast<int32_t>(-100 * std::log(1 - row * kept_share / 4)) * kStride % kSize);
  };
  on_every_backend([&](Rig& rig) {
    expect_draws(rig, {.top_k = 50}, 1 - std::exp(-0.5));
    expect_draws(rig, {.top_k = 300}, 1 - std::exp(-3));
    expect_draws(rig, {.top_p = 0.8}, 1 - std::exp(-1.61));
    expect_draws(rig, {.top_p = 0.99}, 1 - std::exp(-4.61));
  });
}

TEST_F(Sample, GreedyTakesTheFirstLargestOfAWholeVocabulary) {
  std::vector<double> logits = random(DType::f32, 1, 5003, 4, -10).values;
  logits[4001] = logits[5002] = -1;
  const Array log_prob(1, 1, -1 - log_sum_exp(logits.data(), 5003));
  on_every_backend([&](Rig& rig) {
    const op::Sample sample = sample_of(rig, logits, {.temperature = 0});
    expect_tokens(rig, sample, {4001});
    rig.expect("log_probs", sample.log_probs, log_prob);
    expect_tokens(rig, sample_of(rig, {1, 1e35, 2}, {.temperature = 1e-5}, 2), {1, 1});
  });
}

TEST_F(Sample, PenaltiesComeBeforeBiasesAndLeaveTheLogProbabilityAlone) {
  Array adjustments(4, 4);
  adjustments.values = {9, 9, 9, 9, 2, 0, 9, 9, 2, 0, 2, 0, 4, 3.5, 1, 0};
  const std::vector<double> logits = {4, 3, 2.5};
  const double log_sum = log_sum_exp(logits.data(), 3);
  on_every_backend([&](Rig& rig) {
    op::Sample sample = sample_of(rig, logits, {.temperature = 0}, 4);
    sample.adjusted_tokens = rig.in(Ids{-1, -1, 0, -1, 0, 1, 2, 0}, {4, 2});
    sample.adjustments = rig.in({adjustments, DType::f32}, {4, 2, 2});
    expect_tokens(rig, sample, {0, 1, 2, 2});
    rig.expect("log_probs", sample.log_probs,
               Array({4 - log_sum, 3 - log_sum, 2.5 - log_sum, 2.5 - log_sum}));

    sample = sample_of(rig, {-1, -1.5}, {.temperature = 0});
    sample.adjusted_tokens = rig.in(Ids{0}, {1, 1});
    sample.adjustments = rig.backend().upload_floats({2, 0}, {1, 1, 2});
    expect_tokens(rig, sample, {1});
  });
}

TEST_F(Sample, OnlyAllowedTokensAreChosen) {
  std::vector<double> logits(35, -200);
  logits[0] = 0;
  on_every_backend([&](Rig& rig) {
    op::Sample sample = sample_of(rig, logits, {}, 3);
    sample.allowed = rig.in(Ids{INT32_MIN, 0, 0, 0, 0, ~3}, {3, 2});
    expect_tokens(rig, sample, {31, -1, 34});
  });
}

TEST_F(Sample, BrokenLogitsGiveNoToken) {
  on_every_backend([&](Rig& rig) {
    for (const double temperature : {0, 1}) {
      expect_tokens(rig, sample_of(rig, {1, kNaN, 2}, {temperature}), {-1});
      expect_tokens(rig, sample_of(rig, {1, kInfinity}, {temperature}), {-1});
      expect_tokens(rig, sample_of(rig, {-kInfinity, -kInfinity}, {temperature}), {-1});
    }
  });
}

}  // namespace
}  // namespace shoal::test
