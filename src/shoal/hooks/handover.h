// Lets a job that runs on threads of its own halt for its caller, and run functions on the caller's thread.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <mutex>

namespace shoal {

class Handover {
 public:
  enum class Phase : uint8_t { running, at_rest, at_gradients, ended };

  // ---- For the job's threads.

  // Waits until the caller has run `work`, and throws what that threw. Throws Error once the job has ended.
  void call(std::function<void()> work);
  // Waits for resume().
  void halt(Phase phase);
  void end();

  // ---- For the caller.

  Phase phase() const;
  void resume();
  // Does what call() is given until the job halts or ends, and calls `poll` between times.
  Phase serve(const std::function<void()>& poll);

 private:
  mutable std::mutex mutex_;
  std::condition_variable for_caller_, for_job_;
  Phase phase_ = Phase::running;
  std::deque<std::packaged_task<void()>> calls_;
};

}  // namespace shoal
