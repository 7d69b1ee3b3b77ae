// A scheduler on a thread of its own, which any thread may give requests to.
#pragma once

#include <functional>
#include <memory>

#include "shoal/base/error.h"
#include "shoal/infer/options.h"
#include "shoal/infer/request.h"

namespace shoal {

class Scheduler;

// The request was sound, but too many others are waiting. It may be tried again.
class QueueFull : public Error {
 public:
  using Error::Error;
};

// The engine is being destroyed, and takes no more requests.
class EngineClosed : public Error {
 public:
  using Error::Error;
};

// Cheap to copy, usable from any thread, and may outlive the engine. Dropping it does not cancel.
class RequestHandle {
 public:
  RequestHandle() = default;
  explicit RequestHandle(std::function<void()> cancel) : cancel_(std::move(cancel)) {}

  // Does not wait. Before the next step each unfinished request of the group has its pages freed, and gets
  // its last event, with Finish::cancelled.
  void cancel() const {
    if (cancel_) cancel_();
  }

 private:
  std::function<void()> cancel_;
};

class Engine {
 public:
  // Is called on the engine's thread, with no lock held: it may submit and cancel, but while it runs nothing
  // else does. If it throws, that request is cancelled. It is destroyed after the group's last event.
  using OnEvent = std::function<void(size_t request, Event)>;

  // On a scheduler that has no requests yet. `max_waiting` counts unfinished requests beyond its max_running.
  // A lone request counts each other group as one, so that a few large groups cannot shut it out.
  Engine(Scheduler scheduler, int64_t max_waiting);
  // Cancels what is unfinished, and delivers those last events.
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Takes all the requests, as one group, or none. Throws InputError if one cannot be run (a prompt that
  // leaves no room in the context, a token or a setting out of range), QueueFull or EngineClosed. Otherwise
  // each gets exactly one event with a finish.
  RequestHandle submit(std::vector<Request> requests, OnEvent on_event);

  // Has the engine's thread do `work` between two steps, before it sees any later request. It must not throw.
  // Throws EngineClosed.
  void between_steps(std::function<void()> work);

  // The most tokens of a prompt and its answer: the least of the model's, the option's and the cache's.
  int64_t context() const;
  SchedulerStats stats() const;

 private:
  struct Mailbox;
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal
