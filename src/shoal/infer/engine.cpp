#include "shoal/infer/engine.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "shoal/infer/scheduler.h"

namespace shoal {

// All that the engine's thread shares with the others.
struct Engine::Mailbox {
  struct Submission {
    RequestId id;
    Request request;
    OnEvent on_event;
  };

  std::mutex mutex;
  std::condition_variable has_mail;
  std::vector<Submission> submitted;
  std::vector<RequestId> cancelled;
  RequestId last_id = 0;
  int64_t unfinished = 0;  // takes up room in the queue
  SchedulerStats stats;
  bool is_stopping = false;

  void cancel(RequestId id) {
    const std::lock_guard lock(mutex);
    cancelled.push_back(id);
    has_mail.notify_one();
  }
};

struct Engine::State {
  State(Scheduler given, int64_t max_waiting)
      : scheduler(std::move(given)), most_unfinished(scheduler.options().max_running + max_waiting) {
    mail->stats = scheduler.stats();
    thread = std::thread([this] {
      while (take_mail()) deliver(scheduler.step());
    });
  }

  // Waits until there is something to do; false if that is to stop.
  bool take_mail() {
    std::unique_lock lock(mail->mutex);
    mail->has_mail.wait(lock, [this] {
      return !scheduler.is_idle() || !mail->submitted.empty() || !mail->cancelled.empty() ||
             mail->is_stopping;
    });
    auto submitted = std::exchange(mail->submitted, {});
    std::vector<RequestId> cancelled = std::exchange(mail->cancelled, {});
    const bool is_stopping = mail->is_stopping;
    lock.unlock();

    for (Mailbox::Submission& submission : submitted) {
      scheduler.add(submission.id, std::move(submission.request));
      listeners.emplace(submission.id, std::move(submission.on_event));
    }
    if (is_stopping) {
      for (const auto& listener : listeners) cancelled.push_back(listener.first);
    }
    std::vector<Update> updates;
    for (const RequestId id : cancelled) {
      if (std::optional<Update> last = scheduler.cancel(id)) updates.push_back(std::move(*last));
    }
    deliver(std::move(updates));
    return !is_stopping;
  }

  // The counts go first, so that whoever hears that a request is over finds its room free.
  void deliver(std::vector<Update> updates) {
    int64_t ended = 0;
    for (const Update& update : updates) ended += update.event.finish != Finish::none ? 1 : 0;
    {
      const std::lock_guard lock(mail->mutex);
      mail->stats = scheduler.stats();
      mail->unfinished -= ended;
    }
    for (Update& update : updates) {
      const bool is_last = update.event.finish != Finish::none;
      try {
        listeners.at(update.id)(std::move(update.event));
      } catch (const std::exception&) {
        mail->cancel(update.id);
      }
      if (is_last) listeners.erase(update.id);
    }
  }

  Scheduler scheduler;
  int64_t most_unfinished;
  std::map<RequestId, OnEvent> listeners;
  std::shared_ptr<Mailbox> mail = std::make_shared<Mailbox>();
  std::thread thread;
};

Engine::Engine(Scheduler scheduler, int64_t max_waiting)
    : state_(std::make_unique<State>(std::move(scheduler), max_waiting)) {}

Engine::~Engine() {
  {
    const std::lock_guard lock(state_->mail->mutex);
    state_->mail->is_stopping = true;
    state_->mail->has_mail.notify_one();
  }
  state_->thread.join();
}

RequestHandle Engine::submit(Request request, OnEvent on_event) {
  state_->scheduler.limits().check(request);
  Mailbox& mail = *state_->mail;
  const std::lock_guard lock(mail.mutex);
  if (mail.is_stopping) throw EngineClosed("no new requests are taken while shutting down");
  if (mail.unfinished >= state_->most_unfinished) {
    throw QueueFull(
        fmt::format("the queue is full, with {} unfinished requests; try again shortly", mail.unfinished));
  }
  mail.submitted.push_back({++mail.last_id, std::move(request), std::move(on_event)});
  ++mail.unfinished;
  mail.has_mail.notify_one();
  return RequestHandle([id = mail.last_id, weak = std::weak_ptr(state_->mail)] {
    if (const std::shared_ptr<Mailbox> alive = weak.lock()) alive->cancel(id);
  });
}

int64_t Engine::context() const { return state_->scheduler.limits().context; }

SchedulerStats Engine::stats() const {
  const Mailbox& mail = *state_->mail;
  const std::lock_guard lock(state_->mail->mutex);
  SchedulerStats stats = mail.stats;
  stats.waiting = mail.unfinished - stats.running;  // with those that the scheduler has not yet seen
  return stats;
}

}  // namespace shoal
