#include "shoal/infer/engine.h"

#include <gtest/gtest.h>

#include <future>
#include <thread>

#include "infer/tiny_model.h"
#include "support/errors.h"

namespace shoal::test {
namespace {

Engine::OnEvent into(Outcome& outcome) {
  return [&outcome](size_t, const Event& event) { outcome.add(event); };
}

// Waits until every request has had its last event, which is before any event of a later one.
void settle(Engine& engine) {
  while (engine.stats().waiting + engine.stats().running > 0) std::this_thread::yield();
  std::promise<void> reached;
  engine.submit({{.prompt = {1}, .max_tokens = 0}}, [&](size_t, const Event&) { reached.set_value(); });
  reached.get_future().wait();
}

// Holds the engine's thread in a request's first event.
struct Gate {
  Engine::OnEvent hold(Outcome& outcome) {
    return [this, &outcome](size_t, const Event& event) {
      outcome.add(event);
      if (outcome.pieces.size() > 1) return;
      reached.set_value();
      opened.get_future().wait();
    };
  }

  std::promise<void> reached, opened;
};

TEST(Engine, ManyThreadsGetWhatASchedulerAloneGives) {
  const TinyModel tiny;
  std::vector<Request> requests;
  requests.reserve(12);
  for (uint64_t i = 0; i < 12; ++i) {
    requests.push_back(
        {.prompt = random_tokens(i % 2, 9), .sampling = {.temperature = 1, .seed = i}, .max_tokens = 6});
  }
  Scheduler scheduler = tiny.scheduler();
  const Outcomes expected = run_all(scheduler, requests);
  std::vector<Outcome> outcomes(requests.size());
  Engine engine(tiny.scheduler({.page_size = 4, .max_running = 5}), 256);
  std::vector<std::thread> clients;
  clients.reserve(requests.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    clients.emplace_back([&, i] { engine.submit({requests[i]}, into(outcomes[i])); });
  }
  for (std::thread& client : clients) client.join();
  settle(engine);
  for (size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(outcomes[i].ids, expected.at(i).ids);
  EXPECT_EQ(engine.stats().finished, 12 + 1);
  EXPECT_EQ(engine.stats().generated_tokens, 72);
}

TEST(Engine, TheQueueIsBoundedAndCancellingTakesEffectBeforeTheNextStep) {
  const TinyModel tiny;
  const Request request{.prompt = {1}, .max_tokens = 100};
  Gate gate;
  Outcome streaming;
  Outcome queued;
  Engine engine(tiny.scheduler({.max_running = 1}), 1);
  EXPECT_INPUT_ERROR(engine.submit({{.prompt = random_tokens(1, 128)}}, {}), "context of 128");
  const RequestHandle first = engine.submit({request}, gate.hold(streaming));
  gate.reached.get_future().wait();
  const RequestHandle second = engine.submit({request}, into(queued));
  EXPECT_THROW(engine.submit({request}, {}), QueueFull);
  EXPECT_EQ(engine.stats().running, 1);
  EXPECT_EQ(engine.stats().waiting, 1);
  first.cancel();
  second.cancel();
  gate.opened.set_value();
  settle(engine);
  EXPECT_EQ(streaming.ids.size(), 1);
  EXPECT_EQ(streaming.finish, Finish::cancelled);
  EXPECT_EQ(queued.finish, Finish::cancelled);
  EXPECT_EQ(engine.stats().steps, 1 + 1);
  EXPECT_EQ(engine.stats().used_pages, 0);
}

TEST(Engine, AFullQueueStillTakesAGroupOfAnEvenShare) {
  const TinyModel tiny;
  const Request request{.prompt = {1}, .max_tokens = 3};
  const auto unheard = [](size_t, const Event&) {};
  Gate gate;
  Outcome held;
  Engine engine(tiny.scheduler({.max_running = 2}), 10);
  engine.submit({request}, gate.hold(held));
  gate.reached.get_future().wait();
  engine.submit(std::vector(11, request), unheard);
  EXPECT_THROW(engine.submit(std::vector(5, request), unheard), QueueFull);
  EXPECT_NO_THROW(engine.submit(std::vector(4, request), unheard));
  gate.opened.set_value();
  settle(engine);
}

TEST(Engine, AGroupIsTakenWholeOrNotAtAllAndCannotShutOutALoneRequest) {
  const TinyModel tiny;
  const Request request{.prompt = {1}, .max_tokens = 3};
  const auto unheard = [](size_t, const Event&) {};
  Gate gate;
  Outcome held;
  Outcome lone;
  Engine engine(tiny.scheduler({.max_running = 2}), 3);
  engine.submit({request}, gate.hold(held));
  gate.reached.get_future().wait();
  EXPECT_THROW(engine.submit(std::vector(5, request), unheard), QueueFull);
  EXPECT_EQ(engine.stats().waiting, 0);
  engine.submit(std::vector(4, request), unheard);
  engine.submit({request}, into(lone));
  gate.opened.set_value();
  settle(engine);
  EXPECT_EQ(lone.ids, held.ids);
}

TEST(Engine, AListenerThatThrowsLosesOnlyItsOwnRequest) {
  const TinyModel tiny;
  Outcome other;
  Engine engine(tiny.scheduler(), 256);
  engine.submit({{.prompt = {1}}}, [](size_t, const Event&) { fail("gone"); });
  engine.submit({{.prompt = {2}}}, into(other));
  settle(engine);
  EXPECT_EQ(engine.stats().cancelled, 1);
  EXPECT_EQ(other.ids.size(), 16);
}

TEST(Engine, DestroyingItEndsEveryRequestAndLeavesHandlesHarmless) {
  const TinyModel tiny("llama", R"("max_position_embeddings": 100000)");
  Outcome outcome;
  RequestHandle handle;
  {
    Engine engine(tiny.scheduler(), 256);
    handle = engine.submit({{.prompt = {1}, .max_tokens = 100000}}, into(outcome));
  }
  EXPECT_EQ(outcome.finish, Finish::cancelled);
  handle.cancel();
}

}  // namespace
}  // namespace shoal::test
