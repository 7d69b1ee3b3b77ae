// A thread that moves data while the team computes.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace shoal::cpu {

// Jobs run in order. They are destroyed by the thread that adds and finishes them, as tensors must be.
class Lane {
 public:
  Lane() = default;
  // Waits for the job in progress, and drops the rest.
  ~Lane();
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  // Returns the job's number, from 1.
  uint64_t add(std::function<void()> job);
  // Waits for the jobs up to that number. Throws what any job has thrown; none runs after that.
  void finish(uint64_t number);

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  uint64_t dropped_ = 0;  // the jobs before those in `jobs_`
  uint64_t done_ = 0;
  std::exception_ptr failure_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace shoal::cpu
