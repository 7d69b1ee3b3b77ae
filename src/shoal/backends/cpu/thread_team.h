// The threads of one backend.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "shoal/backends/cpu/shared_times.h"

namespace shoal::cpu {

// Tasks go to whichever thread is free, and a call waits for its tasks, not for its threads: a thread that
// the system has put aside delays nothing it has not begun. Subnormal numbers count as zero in tasks.
class ThreadTeam {
 public:
  // The calling thread is one of the `size`.
  explicit ThreadTeam(int size);
  ~ThreadTeam();
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls body(task, thread) for each task below `count`, starting them in order. The body must not throw
  // or use the team.
  template <class Body>
  void run(int64_t count, const Body& body) {
    run({&body, count, [](const void* erased, int64_t task, int thread) {
           (*static_cast<const Body*>(erased))(task, thread);
         }});
  }

  // Of the calls of run between the two.
  void start_timing() { times_.emplace(); }
  SharedTimes stop_timing() { return std::exchange(times_, {}).value_or(SharedTimes{}); }

 private:
  struct Job {
    const void* body = nullptr;
    int64_t count = 0;
    void (*call)(const void*, int64_t, int) = nullptr;
  };

  void run(const Job& job);
  void run_timed(const Job& job, SharedTimes& times);
  void share(const Job& job);
  void take_tasks(int thread);
  void work(int thread);
  void stop();
  template <class Condition>
  void wait_until(const Condition& condition);
  void wake_sleepers();

  std::optional<SharedTimes> times_;
  Job job_;  // read only by a thread that holds one of its tasks
  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  bool may_spin_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
};

}  // namespace shoal::cpu
