#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "infer/tiny_model.h"
#include "shoal/base/hash.h"
#include "shoal/infer/split_runner.h"
#include "support/errors.h"

namespace shoal::test {
namespace {

TEST(Scheduler, LogProbsAreThoseOfAFullPassWhateverSharesTheBatch) {
  for (const auto& [family, settings] :
       {std::pair{"llama", ""},
        {"mistral", R"("sliding_window": 25)"},
        {"qwen2", kMixedWindows},
        {"qwen3_5_text", kDeltaNet},
        {"qwen3_moe",
         R"("num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "head_dim": 16)"},
        {"gpt2", R"("n_embd": 16, "n_head": 2, "n_layer": 2, "n_positions": 64)"}}) {
    SCOPED_TRACE(family);
    const TinyModel tiny(family, settings, 2);
    std::vector<Request> requests;
    for (int i = 0; i < 7; ++i) {
      Request& request =
          requests.emplace_back(sampled(random_tokens(i / 5, 1 + (i * 7 + 10) % 19), 12, i, i % 3 - 1));
      request.prompt_log_probs = i == 2 || i == 5;
      request.alternatives = i % 4;
    }
    Scheduler scheduler = tiny.scheduler({.cache_tokens = 52, .page_size = 4, .step_tokens = 9});
    const Outcomes outcomes = run_all(scheduler, requests);
    for (size_t id = 0; id < requests.size(); ++id)
      expect_like_full_pass(tiny, requests[id], outcomes.at(id));
    EXPECT_GT(scheduler.stats().preemptions, 0);
    EXPECT_GT(scheduler.stats().cached_tokens, 0);
  }
}

// Each runs on full attention, on sliding windows, and on both.
class AnyAttention : public testing::TestWithParam<std::pair<const char*, const char*>> {
 protected:
  static TinyModel model(int adapters = 0) {
    return TinyModel(GetParam().first, GetParam().second, adapters);
  }
};

INSTANTIATE_TEST_SUITE_P(Scheduler, AnyAttention,
                         testing::Values(std::pair{"llama", R"("num_hidden_layers": 1)"},
                                         std::pair{"mistral", R"("sliding_window": 17)"},
                                         std::pair{"qwen2", kMixedWindows},
                                         std::pair{"qwen3_5_text", kDeltaNet}),
                         [](const auto& each) { return std::string(each.param.first); });

TEST_P(AnyAttention, PagesMoveBetweenARunnerThatPrefillsAndOneThatDecodes) {
  const TinyModel tiny = model();
  const SchedulerOptions options{.cache_tokens = 44, .page_size = 4, .step_tokens = 9};
  Scheduler scheduler(
      {[&](const RankLost*) { return make_split_runner(tiny.runner(options), tiny.runner(options)); }},
      tiny.model.config(), 0, {}, options);
  std::vector<Request> requests(7);
  for (int i = 0; i < 7; ++i)
    requests[i] = sampled(random_tokens(i / 5, 1 + (i * 7 + 10) % 19), 12, i, kNoAdapter);
  const Outcomes outcomes = run_all(scheduler, requests);
  for (size_t id = 0; id < requests.size(); ++id) expect_like_full_pass(tiny, requests[id], outcomes.at(id));
  EXPECT_GT(scheduler.stats().preemptions, 0);

  // A next turn's prompt begins with pages that were filled by decoding.
  Request turn = sampled(random_tokens(9, 3), 12, 0, kNoAdapter);
  std::ranges::copy(run_one(scheduler, turn).ids, std::back_inserter(turn.prompt));
  const Outcome next = run_one(scheduler, turn);
  expect_like_full_pass(tiny, turn, next);
  EXPECT_EQ(next.cached_tokens, 12);
}

TEST(Scheduler, APromptIsScoredOnceThoughItIsPutBackHalfway) {
  const TinyModel tiny;
  Request scored = sampled(random_tokens(2, 24), 0);
  scored.prompt_log_probs = true;
  const Request older = sampled(random_tokens(1, 1), 16);
  Scheduler scheduler = tiny.scheduler({.cache_tokens = 32, .page_size = 4, .step_tokens = 3});
  expect_like_full_pass(tiny, scored, run_all(scheduler, {older, scored}).at(1));
  EXPECT_EQ(scheduler.stats().preemptions, 1);
}

TEST_P(AnyAttention, NarrowerCachesStayClose) {
  const TinyModel tiny(GetParam().first, std::string(GetParam().second) + R"(, "initializer_range": 0.1)");
  const Request request = sampled(random_tokens(1, 20), 8);
  for (const CacheType type : {CacheType::bf16, CacheType::int8}) {
    Scheduler scheduler = tiny.scheduler({.cache = type, .page_size = 4, .step_tokens = 12});
    expect_like_full_pass(tiny, request, run_one(scheduler, request), 0.02);
  }
}

TEST(Scheduler, ASeedGivesTheSameTokensAloneOrInACrowd) {
  const TinyModel tiny;
  const std::vector<int32_t> prompt = random_tokens(1, 10);
  Scheduler alone = tiny.scheduler();
  const std::vector<int32_t> expected = run_one(alone, sampled(prompt, 14, 5)).ids;
  Scheduler crowded = tiny.scheduler({.cache_tokens = 40, .page_size = 4, .step_tokens = 5});
  const Outcomes outcomes =
      run_all(crowded, {sampled(prompt, 14, 4), sampled(prompt, 14, 6), sampled(prompt, 14, 5)});
  EXPECT_GT(crowded.stats().preemptions, 0);
  EXPECT_EQ(outcomes.at(2).ids, expected);
  EXPECT_NE(outcomes.at(0).ids, expected);
}

TEST(Scheduler, APrefixIsSharedWithinAStepAndLaterButOnlyUnderOneAdapter) {
  const TinyModel tiny("llama", "", 2);
  Scheduler scheduler = tiny.scheduler({.page_size = 4});
  const std::vector<int32_t> prompt = random_tokens(1, 14);
  const Outcomes first =
      run_all(scheduler, {sampled(prompt, 1), sampled(prompt, 1), sampled(prompt, 1, 0, 1)});
  EXPECT_EQ(scheduler.stats().steps, 1);
  EXPECT_EQ(first.at(0).cached_tokens, 0);
  EXPECT_EQ(first.at(1).cached_tokens, 12);
  EXPECT_EQ(first.at(2).cached_tokens, 0);
  expect_like_full_pass(tiny, sampled(prompt, 1), first.at(1));
  // The last token is always computed, and a page counts only after the very same pages.
  EXPECT_EQ(run_one(scheduler, sampled(random_tokens(1, 12), 1)).cached_tokens, 8);
  std::vector<int32_t> changed = prompt;
  ++changed[5];
  EXPECT_EQ(run_one(scheduler, sampled(changed, 1)).cached_tokens, 4);
}

TEST(Scheduler, APrefixIsSharedOnlyUnderOneSalt) {
  const TinyModel tiny;
  Scheduler scheduler = tiny.scheduler({.page_size = 4});
  const auto cached = [&](const char* salt) {
    Request request = sampled(random_tokens(1, 9), 1);
    request.cache_salt = salt;
    return run_one(scheduler, request).cached_tokens;
  };
  for (const int64_t expected : {0, 8}) {
    for (const char* salt : {"", "a", "b"}) EXPECT_EQ(cached(salt), expected) << salt;
  }
}

TEST(Scheduler, TheLongestUnusedPrefixGoesFirst) {
  const TinyModel tiny;
  for (const SchedulerOptions& options :
       {SchedulerOptions{.cache_tokens = 20, .page_size = 4}, {.page_size = 4, .idle_tokens = 4}}) {
    Scheduler scheduler = tiny.scheduler(options);
    const auto cached = [&](uint64_t seed) {
      return run_one(scheduler, sampled(random_tokens(seed, 9), 1)).cached_tokens;
    };
    EXPECT_EQ(cached(1), 0);
    EXPECT_EQ(cached(1), 8);
    EXPECT_EQ(cached(2), 0);
    EXPECT_EQ(cached(3), 0);
    EXPECT_EQ(cached(3), 8);
    EXPECT_EQ(cached(1), 0);
  }
}

TEST(Scheduler, ALongPromptDoesNotStallAStream) {
  const TinyModel tiny;
  Scheduler scheduler = tiny.scheduler({.cache_tokens = 256, .step_tokens = 8});
  scheduler.add(0, sampled({1}, 20));
  scheduler.add(1, sampled(random_tokens(1, 70), 1));
  Outcomes outcomes;
  for (size_t step = 1; step <= 10; ++step) {
    EXPECT_FALSE(outcomes.contains(1));
    step_into(scheduler, outcomes);
    EXPECT_EQ(outcomes[0].ids.size(), step);
  }
  EXPECT_EQ(outcomes[1].finish, Finish::length);
}

TEST(Scheduler, CancellingFreesPagesWhileQueuedInPrefillOrMidStream) {
  const TinyModel tiny;
  Scheduler scheduler = tiny.scheduler({.page_size = 4, .step_tokens = 8});
  scheduler.add(0, sampled({1, 2}, 50));
  scheduler.add(1, sampled(random_tokens(1, 40), 5));
  scheduler.add(2, sampled(random_tokens(2, 41), 5));
  scheduler.step();
  EXPECT_EQ(scheduler.stats().waiting, 1);
  for (const auto& [id, pages_left] : {std::pair{2, 11}, {1, 1}, {0, 0}}) {
    EXPECT_EQ(scheduler.cancel(id).value_or(Update{}).event.finish, Finish::cancelled);
    EXPECT_EQ(scheduler.stats().used_pages, pages_left);
    EXPECT_FALSE(scheduler.cancel(id));
  }
  EXPECT_TRUE(scheduler.is_idle());
}

TEST_P(AnyAttention, RandomArrivalsAndDeparturesLoseNoPageAndSpoilNoAnswer) {
  const TinyModel tiny = model();
  Scheduler scheduler = tiny.scheduler(
      {.cache_tokens = 36, .page_size = 3, .step_tokens = 7, .max_running = 4, .idle_tokens = 9});
  uint64_t drawn = 0;
  const auto below = [&](uint64_t end) { return static_cast<int64_t>(random_bits(9, drawn++) % end); };
  std::vector<Request> requests;
  Outcomes outcomes;
  for (int step = 0; step < 3000 && (requests.size() < 60 || !scheduler.is_idle()); ++step) {
    if (requests.size() < 60 && below(3) == 0) {
      const int64_t length = 1 + below(22);
      requests.push_back(sampled(random_tokens(length % 3, length), below(15), step));
      scheduler.add(requests.size() - 1, requests.back());
    }
    if (const auto last = scheduler.cancel(requests.size() - below(40))) outcomes[last->id].add(last->event);
    step_into(scheduler, outcomes);
  }
  const SchedulerStats stats = scheduler.stats();
  EXPECT_EQ(stats.used_pages, 0);
  EXPECT_EQ(stats.finished + stats.cancelled, 60);
  EXPECT_GT(std::min({stats.finished, stats.cancelled, stats.preemptions}), 0);
  for (const auto& [id, outcome] : outcomes) {
    if (outcome.finish != Finish::cancelled) expect_like_full_pass(tiny, requests[id], outcome);
  }
  EXPECT_EQ(run_one(scheduler, sampled(random_tokens(7, 35), 5)).ids.size(), 1)
      << "the whole cache can be had";
}

// Two pools and three steps in flight, on one backend. It loses a rank after so many steps.
class FlakyRunner final : public StepRunner {
 public:
  FlakyRunner(const TinyModel& tiny, const SchedulerOptions& options, int steps, std::vector<size_t>& sizes)
      : steps_left_(steps), sizes_(sizes), pools_{tiny.runner(options), tiny.runner(options)} {}

  Capacity capacity() const override { return {2, pools_[0]->capacity().layout, 3}; }
  void start(std::span<const SequenceStep> sequences) override {
    sizes_.push_back(sequences.size());
    std::vector<StepResult>& results = flying_.emplace_back();
    for (const SequenceStep& sequence : sequences) {
      pools_.at(sequence.pool)->start({&sequence, 1});
      results.push_back(pools_.at(sequence.pool)->finish().at(0));
    }
    EXPECT_LE(flying_.size(), 3);
  }
  std::vector<StepResult> finish() override {
    if (steps_left_-- == 0) throw RankLost(1, "rank 1 has died");
    std::vector<StepResult> results = std::move(flying_.front());
    flying_.pop_front();
    return results;
  }

 private:
  int steps_left_;
  std::vector<size_t>& sizes_;
  std::array<std::unique_ptr<StepRunner>, 2> pools_;
  std::deque<std::vector<StepResult>> flying_;
};

TEST_P(AnyAttention, AnswersSurvivePoolsStepsInFlightAndLostRanks) {
  const TinyModel tiny = model();
  const SchedulerOptions options{.cache_tokens = 36, .page_size = 3, .step_tokens = 7, .max_running = 8};
  std::vector<size_t> sizes;
  int losses = 0;
  int steps = 0;
  const RunnerSource source{[&](const RankLost* lost) {
                              losses += lost != nullptr ? 1 : 0;
                              return std::make_unique<FlakyRunner>(tiny, options, 40, sizes);
                            },
                            [&] { return ++steps == 60; }};
  Scheduler scheduler(source, tiny.model.config(), 0, {}, options);
  std::vector<Request> requests;
  for (int i = 0; i < 30; ++i) {
    requests.push_back(sampled(random_tokens(i % 3, 1 + i * 7 % 20), 1 + i * 5 % 14, i));
    requests.back().prompt_log_probs = i % 4 == 0;
    scheduler.add(i, requests.back());
  }
  Outcomes outcomes;
  for (int step = 0; step < 3000 && !scheduler.is_idle(); ++step) {
    step_into(scheduler, outcomes);
    const auto unfinished =
        std::ranges::find(outcomes, Finish::none, [](const auto& each) { return each.second.finish; });
    if (step % 20 != 19 || unfinished == outcomes.end()) continue;
    if (const auto last = scheduler.cancel(unfinished->first)) outcomes[last->id].add(last->event);
  }
  const SchedulerStats stats = scheduler.stats();
  EXPECT_EQ(stats.used_pages, 0);
  EXPECT_EQ(stats.finished + stats.cancelled, 30);
  EXPECT_GT(losses, 0);
  EXPECT_GT(stats.cancelled, 0);
  EXPECT_GT(stats.preemptions, 0);
  Scheduler alone = tiny.scheduler();
  for (const auto& [id, outcome] : outcomes) {
    if (outcome.finish == Finish::cancelled) continue;
    expect_like_full_pass(tiny, requests[id], outcome);
    EXPECT_EQ(outcome.ids, run_one(alone, requests[id]).ids);
  }
}

TEST(Scheduler, StreamsAreSharedAmongStepsInFlightAndFailIfNoRanksAreLeft) {
  const TinyModel tiny;
  const SchedulerOptions options{.cache_tokens = 512};
  std::vector<size_t> sizes;
  const RunnerSource source{[&](const RankLost* lost) {
    if (lost != nullptr) throw RankLost(*lost);
    return std::make_unique<FlakyRunner>(tiny, options, 9, sizes);
  }};
  Scheduler scheduler(source, tiny.model.config(), 0, {}, options);
  const Outcomes outcomes = run_all(scheduler, std::vector(12, sampled({1, 2}, 20)));
  EXPECT_EQ(sizes, (std::vector<size_t>{12, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4}));
  for (const auto& [id, outcome] : outcomes) EXPECT_EQ(outcome.error, "rank 1 has died");
}

TEST_P(AnyAttention, LogitsThatAreNotNumbersEndOneRequestAndLeaveNoTrace) {
  const TinyModel tiny = model();
  tiny.damage(250);
  Request damaged = sampled(random_tokens(1, 12), 4);
  damaged.prompt.back() = 250;
  Request sound = sampled(random_tokens(2, 9), 6);
  sound.sampling.logit_bias = {{250, -100}};
  Scheduler scheduler = tiny.scheduler({.page_size = 4});
  const Outcomes outcomes = run_all(scheduler, {damaged, sound});
  EXPECT_EQ(outcomes.at(0).finish, Finish::error);
  EXPECT_NE(outcomes.at(0).error.find("not finite"), std::string::npos);
  expect_like_full_pass(tiny, sound, outcomes.at(1));
  sound.prompt = random_tokens(1, 10);
  expect_like_full_pass(tiny, sound, run_one(scheduler, sound));
}

TEST_P(AnyAttention, NothingComputedWithOtherWeightsIsUsedAgain) {
  TinyModel tiny = model();
  Scheduler scheduler = tiny.scheduler({.page_size = 4, .step_tokens = 8});
  const Request request = sampled(random_tokens(1, 18), 6);
  run_one(scheduler, request);
  scheduler.add(0, sampled(random_tokens(2, 18), 6));
  EXPECT_TRUE(scheduler.step().empty()) << "it is in the middle of its prompt";

  for (Parameter& parameter : tiny.model.parameters().base)
    initialize_parameter(*tiny.backend, parameter, 77, {});
  scheduler.set_weight_version(1);
  expect_like_full_pass(tiny, sampled(random_tokens(2, 18), 6), run_all(scheduler, {}).at(0));
  const Outcome again = run_one(scheduler, request);
  EXPECT_EQ(again.cached_tokens, 0);
  expect_like_full_pass(tiny, request, again);
  EXPECT_EQ(run_one(scheduler, request).cached_tokens, 16);
}

TEST(SchedulerOptions, TheCacheTakesWhatIsUsefulOrWhatFits) {
  ModelConfig config{{.context = 1000}};
  config.layers.assign(2, {{.kv_heads = 3, .head_dim = 64}});
  EXPECT_EQ(cache_layout(config, {.precision = DType::bf16}).bytes(), 1024 * 2 * 2 * 3 * 128);
  EXPECT_EQ(cache_layout(config, {.cache = CacheType::int8}).bytes(), 1024 * 2 * 2 * 3 * 68);
  EXPECT_EQ(cache_tokens_within(uint64_t{1} << 40, config, {.max_running = 4}), 4 * 1024);
  EXPECT_EQ(cache_tokens_within(uint64_t{100} * 3072, config, {}), 96);

  // Three windows of three pages and a step of one, at 512 bytes a token; the rest goes to the full layer.
  config.layers[1].attention = {.kv_heads = 2, .head_dim = 32, .window = 64};
  const SchedulerOptions one{.step_tokens = 32, .max_running = 1};
  EXPECT_EQ(cache_layout(config, one).bytes(), 1024 * 1536 + 320 * 512);
  EXPECT_EQ(cache_tokens_within(640 * 1536 + 320 * 512, config, one), 640);
}

}  // namespace
}  // namespace shoal::test
