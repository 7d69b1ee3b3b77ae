#include "shoal/parallel/batch_balancer.h"

#include <gtest/gtest.h>

#include "train/examples.h"

namespace shoal {
namespace {

using Figures = std::vector<double>;

std::vector<Example> examples_of_lengths(const std::vector<size_t>& lengths) {
  std::vector<Example> examples;
  examples.reserve(lengths.size());
  for (const size_t length : lengths)
    examples.push_back(test::example_of(length, {static_cast<int32_t>(length)}));
  return examples;
}

TEST(BatchBalancer, SharesAreThoseThatEndSoonest) {
  const std::vector<Example> alike = examples_of_lengths(std::vector<size_t>(12, 10));
  EXPECT_EQ(quickest_shares(alike, Figures{2, 1}), (Figures{80, 40}));
  EXPECT_EQ(quickest_shares(alike, Figures{8.4, 3.6}), (Figures{90, 30}));
  EXPECT_EQ(quickest_shares(alike, Figures{1e-3, 1, 1e-3}), (Figures{10, 100, 10}));
  EXPECT_EQ(quickest_shares(examples_of_lengths({50, 10, 20, 20}), Figures{1, 1}), (Figures{50, 50}));
  EXPECT_EQ(quickest_shares(examples_of_lengths({7}), Figures{1, 1}), (Figures{7, 0}));
}

TEST(BatchBalancer, FollowsAMachineThatSlowsDown) {
  const std::vector<Example> examples = examples_of_lengths(std::vector<size_t>(12, 10));
  BatchBalancer balancer({.mesh = Mesh::parse("data=2", 0), .batch_shares = {1, 2}});
  const auto step = [&](double seconds_of_second) {
    const auto second = static_cast<double>(balancer.passes(1, examples, 1).size());
    balancer.record(Figures{12 - second, second * seconds_of_second});
    return second;
  };
  EXPECT_EQ(step(1), 8);
  EXPECT_EQ(step(1), 6);
  for (int i = 0; i < 10; ++i) step(3);
  EXPECT_EQ(step(3), 3);
}

}  // namespace
}  // namespace shoal
