#include "shoal/plan/layer_split.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "support/errors.h"

namespace shoal::plan {
namespace {

using Counts = std::vector<int64_t>;

TEST(LayerSplit, ByMemoryFloorsTheCumulativeShares) {
  EXPECT_EQ(split_in_proportion({6000, 3000, 1000}, 32), (Counts{19, 9, 4}));
  // In floating point, 0.1 + 0.7 is below 0.8.
  EXPECT_EQ(split_in_proportion({1, 7, 2}, 10), (Counts{1, 7, 2}));
  EXPECT_EQ(split_in_proportion({1, uint64_t{1} << 62}, 100), (Counts{0, 100}));
}

TEST(LayerSplit, IsParsedOrRefused) {
  EXPECT_EQ(LayerSplit::parse("memory").kind, LayerSplit::Kind::memory);
  EXPECT_EQ(LayerSplit::parse("desk=19,old=0").manual,
            (decltype(LayerSplit::manual){{"desk", 19}, {"old", 0}}));
  EXPECT_INPUT_ERROR(LayerSplit::parse("sped"), "did you mean 'speed'");
  EXPECT_INPUT_ERROR(LayerSplit::parse("a=1,a=2"), "names a twice");
  for (const char* text : {"a=", "=1", "a=-1", "a=1,", "a=1x", "a=99999999999"})
    EXPECT_INPUT_ERROR(LayerSplit::parse(text), "--layer-split must be");
}

TEST(LayerSplit, TheCheapestIsThatOfAnExhaustiveSearch) {
  constexpr int64_t kLayers = 11;
  const StageCost cost = [](size_t machine, int64_t layers) -> double {
    if (machine == 0 && layers > 6) return INFINITY;
    return std::array{1.0, 3.1, 1.7}[machine] * (static_cast<double>(layers) + (machine == 2 ? 2.5 : 0));
  };
  for (const double weight : {0.0, 0.5, 7.0}) {
    std::pair<double, Counts> best{INFINITY, {}};
    for (int64_t a = 1; a < kLayers; ++a) {
      for (int64_t b = a + 1; b < kLayers; ++b) {
        const std::array costs = {cost(0, a), cost(1, b - a), cost(2, kLayers - b)};
        const double total = weight * std::ranges::max(costs) + costs[0] + costs[1] + costs[2];
        if (total < best.first) best = {total, {a, b - a, kLayers - b}};
      }
    }
    EXPECT_EQ(cheapest_split(3, kLayers, weight, cost), best.second);
  }
  EXPECT_TRUE(cheapest_split(1, kLayers, 1, cost).empty());
}

}  // namespace
}  // namespace shoal::plan
