#include "shoal/infer/engine.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "shoal/infer/scheduler.h"

namespace shoal {

// All that the engine's thread shares with the others.
struct Engine::Mailbox {
  // Its requests have the ids from `first` on.
  struct Submission {
    RequestId first;
    std::vector<Request> requests;
    OnEvent on_event;
  };

  std::mutex mutex;
  std::condition_variable has_mail;
  std::vector<std::function<void()>> work;
  std::vector<Submission> submitted;
  std::vector<RequestId> cancelled;
  RequestId next_id = 1;
  // These take up room in the queue.
  int64_t unfinished = 0;
  int64_t unfinished_groups = 0;
  SchedulerStats stats;
  bool is_stopping = false;

  void cancel(RequestId first, size_t count) {
    const std::lock_guard lock(mutex);
    for (size_t i = 0; i < count; ++i) cancelled.push_back(first + i);
    has_mail.notify_one();
  }
};

struct Engine::State {
  struct Group {
    RequestId first;
    size_t unfinished;
    OnEvent on_event;
  };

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
      return !scheduler.is_idle() || !mail->work.empty() || !mail->submitted.empty() ||
             !mail->cancelled.empty() || mail->is_stopping;
    });
    const auto work = std::exchange(mail->work, {});
    auto submitted = std::exchange(mail->submitted, {});
    std::vector<RequestId> cancelled = std::exchange(mail->cancelled, {});
    const bool is_stopping = mail->is_stopping;
    lock.unlock();

    for (const std::function<void()>& each : work) each();
    std::vector<Update> updates;
    for (Mailbox::Submission& submission : submitted) add(std::move(submission), updates);
    if (is_stopping) {
      for (const auto& [id, group] : groups) cancelled.push_back(id);
    }
    for (const RequestId id : cancelled) {
      if (!groups.contains(id)) continue;
      if (std::optional<Update> last = scheduler.cancel(id)) updates.push_back(std::move(*last));
    }
    deliver(std::move(updates));
    return !is_stopping;
  }

  void add(Mailbox::Submission submission, std::vector<Update>& failures) {
    const auto group = std::make_shared<Group>(
        Group{submission.first, submission.requests.size(), std::move(submission.on_event)});
    RequestId id = group->first;
    for (Request& request : submission.requests) {
      request.group = group->first;
      groups.emplace(id, group);
      try {
        scheduler.add(id, std::move(request));
      } catch (const std::exception& error) {
        failures.push_back({id, {.finish = Finish::error, .error = error.what()}});
      }
      ++id;
    }
  }

  // The counts go first, so that whoever hears that a request is over finds its room free.
  void deliver(std::vector<Update> updates) {
    {
      const std::lock_guard lock(mail->mutex);
      mail->stats = scheduler.stats();
      for (const Update& update : updates) {
        if (update.event.finish == Finish::none) continue;
        --mail->unfinished;
        if (--groups.at(update.id)->unfinished == 0) --mail->unfinished_groups;
      }
    }
    for (Update& update : updates) {
      const bool is_last = update.event.finish != Finish::none;
      try {
        const Group& group = *groups.at(update.id);
        group.on_event(update.id - group.first, std::move(update.event));
      } catch (const std::exception&) {
        mail->cancel(update.id, 1);
      }
      if (is_last) groups.erase(update.id);
    }
  }

  // With the mailbox's lock.
  void check_open() const {
    if (mail->is_stopping) throw EngineClosed("no new requests are taken while shutting down");
  }

  Scheduler scheduler;
  int64_t most_unfinished;
  std::map<RequestId, std::shared_ptr<Group>> groups;  // of each unfinished request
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

RequestHandle Engine::submit(std::vector<Request> requests, OnEvent on_event) {
  if (requests.empty()) return {};
  for (const Request& request : requests) state_->scheduler.limits().check(request);
  const int64_t count = std::ssize(requests);
  Mailbox& mail = *state_->mail;
  const std::lock_guard lock(mail.mutex);
  state_->check_open();
  // Large groups cannot keep out one that asks for no more than an even share.
  const int64_t most = state_->most_unfinished;
  if (mail.unfinished + count > most && count > most / (mail.unfinished_groups + 1)) {
    throw QueueFull(
        fmt::format("the queue is full, with {} unfinished answers; try again shortly", mail.unfinished));
  }
  const RequestId first = std::exchange(mail.next_id, mail.next_id + count);
  mail.submitted.push_back({first, std::move(requests), std::move(on_event)});
  mail.unfinished += count;
  ++mail.unfinished_groups;
  mail.has_mail.notify_one();
  return RequestHandle([first, count, weak = std::weak_ptr(state_->mail)] {
    if (const std::shared_ptr<Mailbox> alive = weak.lock()) alive->cancel(first, count);
  });
}

void Engine::between_steps(std::function<void()> work) {
  const std::lock_guard lock(state_->mail->mutex);
  state_->check_open();
  state_->mail->work.push_back(std::move(work));
  state_->mail->has_mail.notify_one();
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
