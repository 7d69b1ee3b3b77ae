// Continuous batching: which requests' tokens go into each step, and which pages they get.
#pragma once

#include <deque>
#include <list>

#include "shoal/infer/drafter.h"
#include "shoal/infer/generation.h"
#include "shoal/infer/options.h"
#include "shoal/infer/sequence_state.h"
#include "shoal/infer/step_runner.h"

namespace shoal {

// The caller's name for a request.
using RequestId = uint64_t;

struct Update {
  RequestId id = 0;
  Event event;
};

// First come, first served: a request waits only for older ones, and only a younger one is preempted to make
// room. The same calls give the same updates. For one thread at a time, but for limits().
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
  struct Sequence {
    RequestId id;
    Generation generation;
    SequenceState state;
    int32_t pool = 0;
    std::optional<int64_t> cached;  // of the prompt, when it was first admitted
    Drafter::Track draft;
  };
  using Queue = std::list<Sequence>;

  // A step that has been started. A sequence that has since ended or been preempted is absent.
  struct Flight {
    struct Part {
      std::optional<Queue::iterator> sequence;
      int64_t guesses = 0;  // steps that follow its own
    };
    std::vector<SequenceStep> steps;
    std::vector<Part> parts;
    std::list<PageLists> tables;  // of guesses with recurrent states of their own
  };

  // What a pool may still add to a step.
  struct Allowance {
    int64_t tokens;
    int64_t decoding;
  };

  void renew_runner();
  void drop_runner();
  void fail_all(Queue& queue, const std::string& error, std::vector<Update>& updates);

  int64_t running_in(int32_t pool) const;
  std::vector<Allowance> allowances() const;
  bool launch();
  bool add_step(Flight& flight, Queue::iterator sequence, Allowance& allowance);
  std::vector<SequenceStep> plan_guesses(Sequence& sequence, const SequenceStep& step, int64_t room);
  void give_pages(Flight& flight, const SequenceState& state, std::span<const SequenceStep> steps) const;
  bool make_room(Queue::iterator sequence, int64_t count);
  void preempt(Queue::iterator sequence);
  bool admit(const std::vector<Allowance>& allowances);
  void land(std::vector<Update>& updates);
  bool take_result(Queue::iterator sequence, const SequenceStep& step, StepResult result,
                   std::vector<Update>& updates);
  Update report(Queue& queue, Queue::iterator sequence, Event event);
  void release(Queue::iterator sequence);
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
  Queue waiting_;  // both oldest first
  Queue running_;
  std::deque<Flight> flights_;
  SchedulerStats counts_;
};

}  // namespace shoal
