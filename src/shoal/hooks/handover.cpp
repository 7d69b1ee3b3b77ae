#include "shoal/hooks/handover.h"

#include "shoal/base/error.h"

namespace shoal {

void Handover::call(std::function<void()> work) {
  std::future<void> done;
  {
    const std::scoped_lock lock(mutex_);
    if (phase_ == Phase::ended) fail("the run has ended");
    done = calls_.emplace_back(std::move(work)).get_future();
  }
  for_caller_.notify_one();
  done.get();
}

void Handover::halt(Phase phase) {
  std::unique_lock lock(mutex_);
  phase_ = phase;
  for_caller_.notify_one();
  for_job_.wait(lock, [this] { return phase_ == Phase::running; });
}

void Handover::end() {
  const std::scoped_lock lock(mutex_);
  phase_ = Phase::ended;
  calls_.clear();
  for_caller_.notify_one();
}

Handover::Phase Handover::phase() const {
  const std::scoped_lock lock(mutex_);
  return phase_;
}

void Handover::resume() {
  const std::scoped_lock lock(mutex_);
  if (phase_ != Phase::ended) phase_ = Phase::running;
  for_job_.notify_one();
}

Handover::Phase Handover::serve(const std::function<void()>& poll) {
  // Soon enough for Ctrl-C, and seldom enough to cost the compute threads nothing.
  constexpr auto kPollInterval = std::chrono::milliseconds(100);
  for (;; poll()) {
    std::unique_lock lock(mutex_);
    for_caller_.wait_for(lock, kPollInterval, [this] { return phase_ != Phase::running || !calls_.empty(); });
    if (phase_ != Phase::running) return phase_;
    if (calls_.empty()) continue;
    std::packaged_task<void()> work = std::move(calls_.front());
    calls_.pop_front();
    lock.unlock();
    work();
  }
}

}  // namespace shoal
