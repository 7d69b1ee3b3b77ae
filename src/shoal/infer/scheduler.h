// Continuous batching: which requests' tokens go into each step, and which pages they get.
#pragma once

#include <deque>

#include "shoal/base/stopwatch.h"
#include "shoal/infer/options.h"
#include "shoal/infer/prefill_pacer.h"
#include "shoal/infer/sequence.h"
#include "shoal/infer/step_runner.h"

namespace shoal {

struct Update {
  RequestId id = 0;
  Event event;
};

// Streams go first, then prompts; fair_share.h has their order. The same calls give the same updates, unless
// prompts are paced. For one thread at a time, but for limits().
class Scheduler {
 public:
  // For a model with so many adapters, wherever it is. Each runner's pools must hold a whole context.
  // Without a tokenizer, events have no text.
  Scheduler(RunnerSource source, const ModelConfig& config, int64_t adapters,
            std::optional<Tokenizer> tokenizer, const SchedulerOptions& options,
            std::optional<Drafter> drafter = {});

  const SchedulerOptions& options() const { return options_; }
  const RequestLimits& limits() const { return limits_; }

  // Queues a request, or throws InputError.
  void add(RequestId id, Request request);

  // To be called between steps whenever the weights have changed, with a number that no other weights have
  // had. Nothing computed under another version is used again: the answers under way go on from their tokens.
  void set_weight_version(uint64_t version);

  // Frees the request's pages. Its last event, unless it has had that.
  std::optional<Update> cancel(RequestId id);

  bool is_idle() const { return waiting_.empty() && running_.empty(); }
  // One forward pass: a token for each request that is decoding, or more where guesses come true, and chunks
  // of prompts in the room left. Where several passes can be in flight, it starts them, each with a share of
  // the requests, and waits for the oldest.
  std::vector<Update> step();

  SchedulerStats stats() const;

 private:
  // A step that has been started. A sequence that has since ended or been preempted is absent.
  struct Flight {
    struct Part {
      std::optional<Sequences::iterator> sequence;
      int64_t guesses = 0;  // steps that follow its own
    };
    std::vector<SequenceStep> steps;
    std::vector<Part> parts;
    std::list<PageLists> tables;  // of guesses with recurrent states of their own

    Stopwatch age;
    int64_t streams = 0;          // of the scheduler, when it began
    bool is_plain = true;         // no guess or prompt is in it or ahead of it, so it takes the usual time
    int64_t prompt_tokens = 0;    // of the pool that has the most
    int64_t prompt_position = 0;  // the furthest that they reach
  };

  // What a pool may still add to a step.
  struct Allowance {
    int64_t tokens;
    int64_t decoding;
    int64_t prompt_tokens = 0;  // that it has added
  };

  void renew_runner();
  void drop_runner();
  void fail_all(Sequences& queue, const std::string& error, std::vector<Update>& updates);

  int64_t running_in(int32_t pool) const;
  std::vector<Allowance> allowances() const;
  bool launch();
  void make_way();
  void add_streams(Flight& flight, std::vector<Allowance>& allowances);
  void add_prompts(Flight& flight, std::vector<Allowance>& allowances);
  std::optional<Sequences::iterator> next_prompt(const std::vector<Allowance>& allowances);
  bool has_time_for_masks(const Flight& flight) const;
  int64_t paced_chunk(const Flight& flight, int64_t position) const;
  void add_step(Flight& flight, Sequences::iterator sequence, Allowance& allowance, int64_t most);
  std::vector<SequenceStep> plan_guesses(Sequence& sequence, const SequenceStep& step, int64_t room);
  void give_pages(Flight& flight, const SequenceState& state, std::span<const SequenceStep> steps) const;
  bool make_room(Sequences::iterator sequence, int64_t count);
  void preempt(Sequences::iterator sequence);
  int64_t uncached(Sequence& sequence) const;
  bool admit(Sequences::iterator newcomer, const std::vector<Allowance>& allowances);
  void land(std::vector<Update>& updates);
  bool take_result(Sequences::iterator sequence, const SequenceStep& step, StepResult result,
                   std::vector<Update>& updates);
  Update report(Sequences& queue, Sequences::iterator sequence, Event event);
  void release(Sequences::iterator sequence);
  SequenceState empty_state(const Generation& generation) const;

  SchedulerOptions options_;
  RequestLimits limits_;
  int64_t short_rope_length_;
  uint64_t weight_version_ = 0;
  RunnerSource source_;
  std::unique_ptr<StepRunner> runner_;
  std::optional<RankLost> lost_;  // why there is no runner
  StepRunner::Capacity capacity_;
  std::vector<CacheManager> pools_;
  std::optional<Drafter> drafter_;
  Sequences waiting_;
  Sequences running_;         // oldest first
  bool lacks_pages_ = false;  // for the next to be admitted, and none have been freed since
  int64_t launches_ = 0;
  int64_t computed_tokens_ = 0;  // the clock of deadlines
  PrefillPacer pacer_;
  std::deque<Flight> flights_;
  SchedulerStats counts_;
};

}  // namespace shoal
