#include <gtest/gtest.h>

#include <algorithm>

#include "infer/tiny_model.h"
#include "shoal/base/hash.h"

namespace shoal::test {
namespace {

std::vector<int32_t> joined(std::vector<int32_t> start, const std::vector<int32_t>& rest) {
  start.insert(start.end(), rest.begin(), rest.end());
  return start;
}

// Windows of 6 in pages of 4. The windowed group has 3 x 3 pages, and 2 for a step.
const SchedulerOptions kOneAtATime{.cache_tokens = 512, .page_size = 4, .step_tokens = 8, .max_running = 1};

TEST(SlidingWindow, ALongSequenceHoldsOnlyItsWindowAndAStep) {
  const TinyModel tiny("mistral", R"("sliding_window": 6)");
  Scheduler scheduler = tiny.scheduler(kOneAtATime);
  EXPECT_EQ(scheduler.stats().pages, 11);
  Request request = sampled(random_tokens(1, 70), 58);
  request.prompt_log_probs = true;
  scheduler.add(0, request);
  Outcomes outcomes;
  while (!scheduler.is_idle()) {
    step_into(scheduler, outcomes);
    EXPECT_LE(scheduler.stats().used_pages, outcomes[0].ids.size() > 1 ? 3 : 4);
  }
  expect_like_full_pass(tiny, request, outcomes[0]);
  EXPECT_EQ(scheduler.stats().preemptions, 0);
}

TEST(SlidingWindow, StepsAreCutToWhatTheCacheWasSizedFor) {
  const TinyModel tiny("qwen2", kMixedWindows);
  SchedulerOptions options = kOneAtATime;
  options.step_tokens = 512;
  options.max_running = 8;
  Scheduler scheduler({[&](const RankLost*) { return tiny.runner(kOneAtATime); }}, tiny.model.config(), 0, {},
                      options);
  std::vector<Request> requests(6);
  for (int i = 0; i < 6; ++i) requests[i] = sampled(random_tokens(i % 2, 100 - 15 * i), 9, i);
  for (const auto& [id, outcome] : run_all(scheduler, requests))
    expect_like_full_pass(tiny, requests[id], outcome);
}

TEST(SlidingWindow, AChatsNextTurnIsFoundWhetherOrNotItRepeatsTheAnswer) {
  for (const auto& [family, settings] :
       {std::pair{"mistral", R"("sliding_window": 6)"}, {"qwen2", kMixedWindows}}) {
    const TinyModel tiny(family, settings);
    for (const bool repeats : {true, false}) {
      Scheduler scheduler = tiny.scheduler(kOneAtATime);
      const std::vector<int32_t> prompt = random_tokens(1, 41);
      const Outcome first = run_one(scheduler, sampled(prompt, 50));
      const Request next =
          sampled(joined(repeats ? joined(prompt, first.ids) : random_tokens(1, 39), random_tokens(2, 9)), 5);
      const Outcome second = run_one(scheduler, next);
      EXPECT_EQ(second.cached_tokens, repeats ? 88 : 36);
      expect_like_full_pass(tiny, next, second);
    }
  }
}

TEST(SlidingWindow, APrefixIsResumedOnlyWhereEveryLayerHasItsKeys) {
  const TinyModel tiny("qwen2", kMixedWindows);
  Scheduler scheduler = tiny.scheduler(kOneAtATime);
  // The window at the end of the shared start is overwritten by the first, and kept by the second.
  for (const auto& [seed, cached] : {std::pair{2, 0}, {3, 0}, {4, 24}, {5, 24}}) {
    const Request request = sampled(joined(random_tokens(1, 25), random_tokens(seed, 70)), 3);
    const Outcome outcome = run_one(scheduler, request);
    EXPECT_EQ(outcome.cached_tokens, cached) << seed;
    expect_like_full_pass(tiny, request, outcome);
  }
}

TEST(RecurrentState, AChatsNextTurnAndASharedStartAreFound) {
  const TinyModel tiny("qwen3_5_text", kDeltaNet);
  Scheduler scheduler = tiny.scheduler(kOneAtATime);
  run_one(scheduler, sampled(random_tokens(1, 41), 50));
  // The state where prompts part is not kept until two of them have shown that they do.
  for (const auto& [shared, seed, cached] : {std::tuple{39, 2, 36}, {22, 3, 0}, {22, 4, 20}}) {
    const Request next = sampled(joined(random_tokens(1, shared), random_tokens(seed, 30)), 5);
    const Outcome outcome = run_one(scheduler, next);
    EXPECT_EQ(outcome.cached_tokens, cached) << seed;
    expect_like_full_pass(tiny, next, outcome);
  }
}

// Drives a cache as speculative decoding would.
class CutBack : public testing::Test {
 protected:
  // Computes the rest of `tokens` in steps of up to 8, and gives the log-probability of a greedy next token.
  double go_on(SequenceState& state, std::span<const int32_t> tokens) {
    const Draw greedy;
    double log_prob = 0;
    while (state.length < std::ssize(tokens)) {
      const auto position = static_cast<int32_t>(state.length);
      const int64_t count = std::min<int64_t>(8, std::ssize(tokens) - position);
      EXPECT_TRUE(cache.extend(state, count, std::ssize(tokens)));
      const SequenceStep step{tokens.subspan(position, count), position, state.pages, 0, &greedy, true};
      runner->start({&step, 1});
      log_prob = runner->finish().at(0).chosen.value_or(ScoredToken{}).log_prob;
      cache.snapshot(state, tokens);
    }
    return log_prob;
  }

  void expect_goes_on(SequenceState& state, const std::vector<int32_t>& tokens) {
    EXPECT_NEAR(go_on(state, tokens), std::ranges::max(tiny.log_probs(tokens).back()), 1e-4);
  }

  SequenceState started(std::span<const int32_t> reusable) {
    SequenceState state(0, 0);
    EXPECT_TRUE(cache.start(state, reusable, std::ssize(reusable) + 1, 8, 0));
    return state;
  }

  TinyModel tiny{"qwen2", kMixedWindows};
  std::unique_ptr<StepRunner> runner = tiny.runner(kOneAtATime);
  CacheManager cache{runner->capacity().layout, 1024};
};

TEST_F(CutBack, RejectedGuessesLeaveNoTrace) {
  SequenceState state = started({});
  std::vector<int32_t> tokens;
  for (uint64_t round = 0; tokens.size() < 100; ++round) {
    const std::vector<int32_t> guesses = random_tokens(round, 7);
    expect_goes_on(state, joined(tokens, guesses));
    tokens.insert(tokens.end(), guesses.begin(),
                  guesses.begin() + static_cast<int64_t>(random_bits(5, round) % 7));
    cache.cut_back(state, tokens);
    ASSERT_EQ(state.length, std::ssize(tokens));
    EXPECT_LE(cache.used_pages(), (state.length + 3) / 4 + 4);
  }
  cache.cut_back(state, {});
  EXPECT_EQ(cache.used_pages(), 0);
}

TEST_F(CutBack, PastTheWindowItGoesToASnapshotThatLasts) {
  SequenceState state = started({});
  go_on(state, random_tokens(1, 100));
  cache.cut_back(state, random_tokens(1, 82));
  EXPECT_EQ(state.length, 80);
  expect_goes_on(state, joined(random_tokens(1, 82), random_tokens(2, 9)));
  // Of the windows further back, only that of its one-token prompt was kept.
  cache.cut_back(state, random_tokens(1, 40));
  EXPECT_EQ(state.length, 4);
  expect_goes_on(state, joined(random_tokens(1, 40), random_tokens(3, 9)));
}

TEST_F(CutBack, APageThatOthersShareOrMayFindIsNotWrittenAgain) {
  const std::vector<int32_t> tokens = random_tokens(1, 17);
  SequenceState first = started({});
  go_on(first, tokens);
  SequenceState second = started(std::span(tokens).first(16));
  ASSERT_EQ(second.length, 16);
  cache.cut_back(first, std::span(tokens).first(14));
  EXPECT_EQ(first.length, 12);
  expect_goes_on(first, joined(random_tokens(1, 14), random_tokens(2, 3)));
  expect_goes_on(second, tokens);

  cache.cut_back(first, {});
  cache.cut_back(second, std::span(tokens).first(14));
  EXPECT_EQ(second.length, 14);
  expect_goes_on(second, joined(random_tokens(1, 14), random_tokens(3, 3)));
  SequenceState third = started(std::span(tokens).first(16));
  EXPECT_EQ(third.length, 12);
  expect_goes_on(third, tokens);
}

}  // namespace
}  // namespace shoal::test
