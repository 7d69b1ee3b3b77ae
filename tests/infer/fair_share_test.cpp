#include "shoal/infer/fair_share.h"

#include <gtest/gtest.h>

#include "infer/tiny_model.h"

namespace shoal::test {
namespace {

Request of_group(uint64_t group, Request request) {
  request.group = group;
  return request;
}

int steps_until_over(Scheduler& scheduler, Outcomes& outcomes, RequestId id) {
  int steps = 0;
  for (; outcomes[id].finish == Finish::none && !scheduler.is_idle(); ++steps) step_into(scheduler, outcomes);
  return steps;
}

// Whether it is places in the batch that run out, or pages.
const std::array<SchedulerOptions, 2> kCrowded = {
    SchedulerOptions{.cache_tokens = 1024, .page_size = 4, .max_running = 4},
    {.cache_tokens = 64, .page_size = 4}};

TEST(FairShare, ALoneRequestDoesNotWaitForALargeGroup) {
  const TinyModel tiny;
  for (const SchedulerOptions& options : kCrowded) {
    Scheduler scheduler = tiny.scheduler(options);
    std::vector<Request> requests;
    for (int i = 0; i < 12; ++i) {
      requests.push_back(of_group(1, sampled(random_tokens(1, 3), 50, i)));
      scheduler.add(i, requests.back());
    }
    Outcomes outcomes;
    for (int step = 0; step < 10; ++step) step_into(scheduler, outcomes);
    requests.push_back(of_group(2, sampled(random_tokens(2, 9), 5)));
    scheduler.add(12, requests.back());
    EXPECT_LE(steps_until_over(scheduler, outcomes, 12), 5 + 3);
    while (!scheduler.is_idle()) step_into(scheduler, outcomes);
    for (const auto& [id, outcome] : outcomes) expect_like_full_pass(tiny, requests[id], outcome);
  }
}

TEST(FairShare, GroupsOfAnySizeGetTheSameShare) {
  const TinyModel tiny;
  Scheduler scheduler = tiny.scheduler({.cache_tokens = 2048, .page_size = 4, .max_running = 6});
  Outcomes outcomes;
  for (int i = 0; i < 23; ++i) {
    if (i == 20) step_into(scheduler, outcomes);
    scheduler.add(i, of_group(i / 20, sampled({1, 2}, 100, i)));
  }
  for (int step = 0; step < 5; ++step) step_into(scheduler, outcomes);
  std::array<int, 2> tokens{};
  for (int step = 0; step < 10; ++step) {
    for (const Update& update : scheduler.step()) ++tokens.at(update.id / 20);
  }
  EXPECT_EQ(tokens, (std::array{30, 30}));
}

TEST(FairShare, LongAnswersTakeTurnsWithThoseThatWait) {
  const TinyModel tiny;
  Scheduler scheduler =
      tiny.scheduler({.cache_tokens = 512, .page_size = 4, .max_running = 2, .turn_tokens = 8});
  std::vector<Request> requests;
  for (int i = 0; i < 5; ++i) {
    requests.push_back(of_group(i, sampled(random_tokens(i, 3), i < 4 ? 100 : 2)));
    scheduler.add(i, requests.back());
  }
  Outcomes outcomes;
  EXPECT_LT(steps_until_over(scheduler, outcomes, 4), 3 * 8);
  while (!scheduler.is_idle()) step_into(scheduler, outcomes);
  for (const auto& [id, outcome] : outcomes) expect_like_full_pass(tiny, requests[id], outcome);
}

TEST(FairShare, ShortPromptsOvertakeALongOneButNotForEver) {
  const TinyModel tiny;
  Scheduler scheduler = tiny.scheduler({.cache_tokens = 512, .page_size = 4, .step_tokens = 4});
  const Request slow = of_group(0, sampled(random_tokens(0, 100), 1));
  scheduler.add(0, slow);
  Outcomes outcomes;
  step_into(scheduler, outcomes);
  scheduler.add(1, of_group(1, sampled(random_tokens(1, 4), 1)));
  EXPECT_EQ(steps_until_over(scheduler, outcomes, 1), 1);
  // Each of these would fill a step.
  for (RequestId id = 2; outcomes[0].finish == Finish::none; ++id) {
    ASSERT_LE(id, 2 + (kPatience + 1) * 100 / 4);
    scheduler.add(id, of_group(id, sampled(random_tokens(id, 4), 1)));
    step_into(scheduler, outcomes);
  }
  expect_like_full_pass(tiny, slow, outcomes[0]);
}

TEST(PrefillPacer, AChunkTakesAFewUsualSteps) {
  PrefillPacer pacer;
  EXPECT_GT(pacer.chunk(0, 0), 100'000) << "there is no stream to stall";
  EXPECT_EQ(pacer.chunk(1, 0), 0) << "the usual time is not known";
  pacer.record_decoding(1, 0.02);
  const int64_t first = pacer.chunk(1, 0);
  EXPECT_GT(first, 0);
  pacer.record_prefill(first, first, 0.02 + 0.002 * static_cast<double>(first));
  EXPECT_NEAR(pacer.chunk(1, first), 50, 3);
  EXPECT_LT(pacer.chunk(1, 4000), 20) << "attention makes later tokens dearer";
  pacer.record_decoding(1, 0.2);
  EXPECT_LT(pacer.chunk(1, first), 80) << "one slow step may be noise";
  EXPECT_EQ(pacer.chunk(8, first), 0);
}

}  // namespace
}  // namespace shoal::test
