// Lets a job that runs on threads of its own halt for its caller, and run functions on the caller's thread.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <mutex>

#include "shoal/base/error.h"

namespace shoal {

class Handover {
 public:
  enum class Phase : uint8_t { running, at_rest, at_gradients, ended };

  // ---- For the job's threads.

  // Waits until the caller has run `work`, and throws what that threw. Throws Error once the job has ended.
  void call(std::function<void()> work) {
    std::future<void> done;
    {
      const std::scoped_lock lock(mutex_);
      if (phase_ == Phase::ended) fail("the run has ended");
      done = calls_.emplace_back(std::move(work)).get_future();
    }
    for_caller_.notify_one();
    done.get();
  }

  // Waits for resume().
  void halt(Phase phase) {
    std::unique_lock lock(mutex_);
    phase_ = phase;
    for_caller_.notify_one();
    for_job_.wait(lock, [this] { return phase_ == Phase::running; });
  }

  void end() {
    const std::scoped_lock lock(mutex_);
    phase_ = Phase::ended;
    calls_.clear();
    for_caller_.notify_one();
  }

  // ---- For the caller.

  Phase phase() const {
    const std::scoped_lock lock(mutex_);
    return phase_;
  }

  void resume() {
    const std::scoped_lock lock(mutex_);
    if (phase_ != Phase::ended) phase_ = Phase::running;
    for_job_.notify_one();
  }

  // Does what call() is given until the job halts or ends, and calls `poll` between times.
  Phase serve(const std::function<void()>& poll) {
    // Soon enough for Ctrl-C, and seldom enough to cost the compute threads nothing.
    constexpr auto kPollInterval = std::chrono::milliseconds(100);
    for (;; poll()) {
      std::unique_lock lock(mutex_);
      for_caller_.wait_for(lock, kPollInterval,
                           [this] { return phase_ != Phase::running || !calls_.empty(); });
      if (phase_ != Phase::running) return phase_;
      if (calls_.empty()) continue;
      std::packaged_task<void()> work = std::move(calls_.front());
      calls_.pop_front();
      lock.unlock();
      work();
    }
  }

 private:
  mutable std::mutex mutex_;
  std::condition_variable for_caller_, for_job_;
  Phase phase_ = Phase::running;
  std::deque<std::packaged_task<void()>> calls_;
};

}  // namespace shoal
