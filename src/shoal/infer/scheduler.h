// Continuous batching: which requests' tokens go into each step, and which pages they get.
#pragma once

#include <list>

#include "shoal/infer/generation.h"
#include "shoal/infer/options.h"
#include "shoal/infer/page_pool.h"

namespace shoal {

// The caller's name for a request.
using RequestId = uint64_t;

// A prompt's keys and values. It refers to no backend, so any scheduler of the same model, cache type and
// page size can take it.
struct KvState {
  std::vector<int32_t> tokens;
  int32_t adapter = 0;
  KvPages pages;
};

struct Update {
  RequestId id = 0;
  Event event;
  std::optional<KvState> state;  // with the last event of a prefill() that succeeded
};

// First come, first served: a request waits only for older ones, and only a younger one is put back to make
// room. The same calls give the same updates. For one thread at a time, but for limits().
class Scheduler {
 public:
  Scheduler(Backend& backend, const Model& model, std::optional<Tokenizer> tokenizer,
            const SchedulerOptions& options);

  const RequestLimits& limits() const { return limits_; }

  // These three queue a request, or throw InputError.
  void add(RequestId id, Request request);
  // Only computes the prompt, and gives its state.
  void prefill(RequestId id, Request request);
  // As add(), without computing what the state holds. The answer is the same.
  void insert(RequestId id, Request request, KvState state);

  // Frees the request's pages. Its last event, unless it has had that.
  std::optional<Update> cancel(RequestId id);

  bool is_idle() const { return waiting_.empty() && running_.empty(); }
  // One forward pass: a token for each request that is decoding, and chunks of prompts in the room left.
  std::vector<Update> step();

  SchedulerStats stats() const;

 private:
  struct Sequence {
    RequestId id;
    Generation generation;
    bool gives_state = false;
    std::optional<KvState> given_state;
    PageList pages;
    int64_t computed = 0;           // tokens whose keys and values are in the pages
    std::optional<int64_t> cached;  // of the prompt, when it was first admitted
  };
  using Queue = std::list<Sequence>;

  std::vector<SequenceStep> schedule();
  bool make_room(Sequence& sequence);
  bool admit();
  void restore(Sequence& sequence);
  void run_batch(std::vector<Update>& updates);
  Update report(Queue& queue, Queue::iterator sequence, Event event);

  SchedulerOptions options_;
  RequestLimits limits_;
  Decoder decoder_;
  PagePool pool_;
  Queue waiting_;  // both oldest first, and all that run are older than all that wait
  Queue running_;
  SchedulerStats counts_;
};

}  // namespace shoal
