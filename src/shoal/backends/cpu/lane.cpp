#include "shoal/backends/cpu/lane.h"

namespace shoal::cpu {

Lane::~Lane() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

uint64_t Lane::add(std::function<void()> job) {
  if (!thread_.joinable()) thread_ = std::thread([this] { work(); });
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  changed_.notify_all();
  return dropped_ + jobs_.size();
}

void Lane::finish(uint64_t number) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return done_ >= number || failure_; });
  if (failure_) std::rethrow_exception(failure_);
  for (; dropped_ < number; ++dropped_) jobs_.pop_front();
}

void Lane::work() try {
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return stopping_ || done_ < dropped_ + jobs_.size(); });
    if (stopping_) return;
    const std::function<void()>& job = jobs_[done_ - dropped_];
    lock.unlock();
    job();
    lock.lock();
    ++done_;
    changed_.notify_all();
  }
} catch (...) {
  const std::lock_guard lock(mutex_);
  failure_ = std::current_exception();
  changed_.notify_all();
}

}  // namespace shoal::cpu
