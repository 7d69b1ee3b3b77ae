// Speculative decoding gives plain decoding's very bits, in fewer steps.
#include <gtest/gtest.h>

#include "infer/tiny_model.h"
#include "shoal/base/hash.h"

namespace shoal::test {
namespace {

using Tokens = std::vector<int32_t>;

Tokens guess(NgramGuesser& guesser, const Tokens& tokens, int64_t most, double least_chance = 0) {
  const std::span<const int32_t> guessed = guesser.guess(tokens, most, least_chance);
  return {guessed.begin(), guessed.end()};
}

TEST(NgramGuesser, FollowsTheLatestOfTheLongestMatches) {
  const auto first = [](const Tokens& tokens, int64_t most) {
    NgramGuesser guesser;
    return guess(guesser, tokens, most);
  };
  EXPECT_EQ(first({1, 2, 3}, 4), Tokens{});
  EXPECT_EQ(first({1, 2, 3, 4, 9, 2, 5, 1, 2}, 2), (Tokens{3, 4}));
  EXPECT_EQ(first({2, 3, 2, 4, 2}, 1), Tokens{4});
  EXPECT_EQ(first({7, 1, 2, 1}, 5), (Tokens{2, 1, 2, 1, 2}));
}

TEST(NgramGuesser, GuessesFurtherWhileItIsRightAndStopsWhenItIsWrong) {
  NgramGuesser guesser;
  Tokens tokens;
  size_t count = 0;
  for (int32_t i = 0; i < 60; ++i) {
    tokens.push_back(i % 12);
    count = guess(guesser, tokens, 15, 0.25).size();
  }
  EXPECT_EQ(count, 15);
  // The same three tokens, and then always another.
  for (int32_t i = 0; i < 20; ++i) {
    for (const int32_t token : {100 + i, 50, 51, 52}) {
      tokens.push_back(token);
      count = guess(guesser, tokens, 15, 0.25).size();
    }
  }
  EXPECT_EQ(count, 0);
}

// Mostly of three tokens, so that guesses are often right and often wrong.
Request repetitive(uint64_t seed, int64_t prompt, int64_t max_tokens) {
  Request request = sampled(random_tokens(seed % 3, prompt), max_tokens, seed);
  request.sampling.logit_bias = {{5, 14}, {6, 12}, {7, 11}};
  request.sampling.frequency_penalty = seed % 2 == 0 ? 0.02F : 0;
  return request;
}

void expect_same_bits(const Outcome& got, const Outcome& plain) {
  ASSERT_EQ(got.ids, plain.ids);
  EXPECT_EQ(got.finish, plain.finish);
  for (size_t i = 0; i < got.tokens.size(); ++i)
    EXPECT_EQ(got.tokens[i].log_prob, plain.tokens[i].log_prob) << i;
}

class Speculation : public testing::TestWithParam<std::pair<const char*, const char*>> {
 protected:
  static TinyModel model() { return TinyModel(GetParam().first, GetParam().second); }
};

INSTANTIATE_TEST_SUITE_P(Families, Speculation,
                         testing::Values(std::pair{"llama", ""}, std::pair{"mixtral", ""},
                                         std::pair{"qwen2", kMixedWindows},
                                         std::pair{"qwen3_5_text", kDeltaNet}),
                         [](const auto& each) { return std::string(each.param.first); });

TEST_P(Speculation, GivesTheBitsOfPlainDecodingInFewerSteps) {
  const TinyModel tiny = model();
  for (uint64_t seed = 0; seed < 6; ++seed) {
    Request request = repetitive(seed, 5, 48 + static_cast<int64_t>(seed));
    if (seed == 2) request.stop_tokens = {7};
    if (seed >= 4) {
      request.sampling.rules = std::make_shared<const TokenRules>(
          TokenRules{.sequence_bias = {{{5, 5, 5, 6}, 3}}, .forced_eos = {9}});
    }
    Scheduler plain = tiny.scheduler({.page_size = 4});
    Scheduler guessing = tiny.scheduler({.page_size = 4, .speculates = true});
    const Outcome first = run_one(plain, request);
    expect_same_bits(run_one(guessing, request), first);
    const SchedulerStats stats = guessing.stats();
    EXPECT_EQ(stats.steps + stats.right_guesses, plain.stats().steps);
    EXPECT_TRUE(seed == 2 || (0 < stats.right_guesses && stats.right_guesses < stats.guessed_tokens)) << seed;

    // The next turn finds the same pages.
    request.prompt.insert(request.prompt.end(), first.ids.begin(), first.ids.end());
    EXPECT_EQ(run_one(guessing, request).cached_tokens, run_one(plain, request).cached_tokens);
  }
}

TEST_P(Speculation, AWrongGuessLeavesNoTraceInACrowdedCache) {
  const TinyModel tiny = model();
  Scheduler scheduler = tiny.scheduler(
      {.cache_tokens = 60, .page_size = 3, .step_tokens = 12, .max_running = 3, .speculates = true});
  uint64_t drawn = 0;
  const auto below = [&](uint64_t end) { return static_cast<int64_t>(random_bits(4, drawn++) % end); };
  std::vector<Request> requests;
  Outcomes outcomes;
  while (requests.size() < 50 || !scheduler.is_idle()) {
    if (requests.size() < 50 && below(10) == 0) {
      Request request = repetitive(drawn, 1 + below(9), 10 + below(20));
      // Some go on from an earlier answer, whose pages they reuse.
      if (const RequestId earlier = requests.size() - 1;
          below(2) == 0 && outcomes.contains(earlier) && requests[earlier].prompt.size() < 10) {
        request.prompt = requests[earlier].prompt;
        request.prompt.insert(request.prompt.end(), outcomes[earlier].ids.begin(),
                              outcomes[earlier].ids.end());
        request.max_tokens = 12;
      }
      requests.push_back(request);
      scheduler.add(requests.size() - 1, request);
    }
    if (const auto last = scheduler.cancel(requests.size() - below(100))) outcomes[last->id].add(last->event);
    step_into(scheduler, outcomes);
  }
  const SchedulerStats stats = scheduler.stats();
  EXPECT_EQ(stats.used_pages, 0);
  EXPECT_GT(std::min({stats.right_guesses, stats.cached_tokens, stats.cancelled}), 0);
  for (const auto& [id, outcome] : outcomes) {
    if (outcome.finish != Finish::cancelled) expect_like_full_pass(tiny, requests[id], outcome);
  }
}

TEST(Speculating, IsLeftOutOfAFullBatch) {
  const TinyModel dense;
  Scheduler crowded = dense.scheduler({.cache_tokens = 1024, .speculates = true});
  run_all(crowded, std::vector(9, repetitive(1, 3, 20)));
  EXPECT_EQ(crowded.stats().guessed_tokens, 0);
}

SchedulerStats drafted_by(const TinyModel& served, const TinyModel& draft, const Request& request) {
  const SchedulerOptions options{.page_size = 4, .speculates = true};
  Scheduler plain = served.scheduler({.page_size = 4});
  Scheduler drafted({[&](const RankLost*) { return served.runner(options); }}, served.model.config(), 0, {},
                    options, Drafter(draft.runner({.page_size = 3}), 40, 0.1));
  for (int turn = 0; turn < 2; ++turn) expect_same_bits(run_one(drafted, request), run_one(plain, request));
  return drafted.stats();
}

TEST_P(Speculation, ADraftChangesNoBit) {
  EXPECT_GT(drafted_by(model(), TinyModel(), repetitive(1, 5, 50)).right_guesses, 0);
}

TEST(Speculating, ADraftDrawsAsTheModelDoes) {
  const SchedulerStats stats = drafted_by(TinyModel(), TinyModel(), sampled(random_tokens(1, 5), 50, 3));
  EXPECT_EQ(stats.right_guesses, stats.guessed_tokens);
  EXPECT_GT(stats.right_guesses, 2 * 12);
}

TEST(Speculating, ADraftThatIsWrongIsSoonLeftAlone) {
  const SchedulerStats stats =
      drafted_by(TinyModel(), TinyModel("mixtral"),
                 {.prompt = random_tokens(1, 5), .max_tokens = 34, .log_probs = true});
  EXPECT_LT(stats.guessed_tokens - stats.right_guesses, 2 * 15);
}

}  // namespace
}  // namespace shoal::test
