// Tokens a second of the engine that serves, as JSON: engine_speed MODEL none|int8|int4 PROMPT ANSWER
// STREAMS. As in llama-batched-bench, each stream has a random prompt of its own, and then all answer
// together.
#include <fmt/format.h>

#include <span>

#include "shoal/base/hash.h"
#include "shoal/base/stopwatch.h"
#include "shoal/jobs/serving_job.h"

namespace shoal {
namespace {

struct Load {
  int64_t prompt;
  int64_t answer;
  int64_t streams;
};

void add_requests(Scheduler& scheduler, const Load& load, int64_t vocabulary, uint64_t seed) {
  for (int64_t stream = 0; stream < load.streams; ++stream) {
    // The first token of an answer comes with its prompt.
    Request request{.max_tokens = 1 + load.answer};
    for (int64_t i = 0; i < load.prompt; ++i)
      request.prompt.push_back(static_cast<int32_t>(random_bits(seed + stream, i) % vocabulary));
    scheduler.add(stream, std::move(request));
  }
}

void measure(Recipe recipe, const Load& load) {
  recipe.kv_dtype = "bf16";
  recipe.speculate = "off";  // random weights repeat themselves
  // The number of recurrent states follows from it too.
  recipe.cache_tokens = load.streams * (load.prompt + load.answer + 1024);
  Reporter quiet;
  const ServingJob job(recipe, quiet);
  Scheduler scheduler = job.start(std::max(load.prompt * load.streams, SchedulerOptions().step_tokens));
  const int64_t vocabulary = job.config().vocabulary;
  add_requests(scheduler, {load.prompt, 1, 1}, vocabulary, load.streams);
  while (!scheduler.is_idle()) scheduler.step();

  add_requests(scheduler, load, vocabulary, 0);
  const Stopwatch watch;
  if (std::ssize(scheduler.step()) != load.streams) fail("the prompts took more than a step");
  const double prefill = watch.seconds();
  int64_t tokens = 0;
  while (!scheduler.is_idle()) tokens += std::ssize(scheduler.step());
  fmt::print("{{\"speed_pp\": {}, \"speed_tg\": {}}}\n",
             static_cast<double>(load.prompt * load.streams) / prefill,
             static_cast<double>(tokens) / (watch.seconds() - prefill));
}

}  // namespace
}  // namespace shoal

int main(int count, char** values) try {
  const std::span words(values, count);
  if (words.size() != 6) shoal::fail("usage: engine_speed MODEL none|int8|int4 PROMPT ANSWER STREAMS");
  shoal::measure({.model = words[1], .quantize = words[2]},
                 {std::stoll(words[3]), std::stoll(words[4]), std::stoll(words[5])});
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
