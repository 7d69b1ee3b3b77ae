// Which tokens share a row, and how many examples a pass then takes.
#include <gtest/gtest.h>

#include "shoal/parallel/batch_share.h"
#include "train/examples.h"

namespace shoal::test {
namespace {

constexpr PrefixSharing kOn{.is_on = true};

// The same start, and then `own` tokens with targets.
Example sibling(uint64_t seed, int32_t common, int32_t own) {
  Example example = example_of(1, {common + own}, common);
  std::fill_n(example.inputs.begin() + common, own, 300 + seed);
  return example;
}

std::vector<Example> siblings(int count, int32_t common, int32_t own) {
  std::vector<Example> examples;
  examples.reserve(count);
  for (int seed = 0; seed < count; ++seed) examples.push_back(sibling(seed, common, own));
  return examples;
}

int64_t rows_of(const std::vector<Example>& examples, const PrefixSharing& sharing = kOn) {
  PrefixTree tree(sharing);
  tree.add(examples);
  return tree.size();
}

std::vector<size_t> pass_sizes(const std::vector<Example>& examples, std::optional<int64_t> micro_batch) {
  std::vector<size_t> sizes;
  for (const PassShare& pass : passes_of({examples}, micro_batch, kFastPassTokens, kOn))
    sizes.push_back(pass.examples.size());
  return sizes;
}

TEST(PrefixTree, ASegmentTakesTheLongestStartOfAnyEarlierOne) {
  EXPECT_EQ(rows_of({sibling(1, 10, 5), sibling(2, 30, 5), example_of(7, {6}), sibling(3, 20, 5),
                     sibling(2, 30, 5)}),
            15 + 25 + 6 + 5);
  EXPECT_EQ(rows_of(siblings(3, 10, 5), {}), 45);
}

TEST(PrefixTree, AnotherTargetOrRopeOrAShortStartIsNotShared) {
  std::vector<Example> examples = siblings(2, 10, 5);
  examples[1].targets[7] = 4;
  EXPECT_EQ(rows_of(examples), 15 + 8);
  EXPECT_EQ(rows_of({sibling(1, 10, 5), sibling(2, 10, 9)}, {true, {18, INT64_MAX}}), 15 + 19);
  EXPECT_EQ(rows_of(siblings(2, 3, 5)), 16);
  EXPECT_EQ(rows_of(siblings(2, 10, 490)), 1000);
}

TEST(SharedPasses, TakeMoreExamplesButNoMoreRowsThanWerePlanned) {
  using Sizes = std::vector<size_t>;
  EXPECT_EQ(pass_sizes(siblings(8, 80, 20), 2), (Sizes{6, 2}));
  EXPECT_EQ(pass_sizes(siblings(3, 80, 20), 1), (Sizes{1, 1, 1}));
  EXPECT_EQ(pass_sizes(siblings(8, 2000, 100), std::nullopt), (Sizes{6, 2}));
  EXPECT_EQ(pass_sizes({example_of(1, {50}), example_of(2, {5}), example_of(3, {5})}, 1), (Sizes{1, 1, 1}));
}

}  // namespace
}  // namespace shoal::test
