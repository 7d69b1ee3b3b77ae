#include "shoal/backends/cpu/thread_team.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include <algorithm>
#include <chrono>
#include <ctime>

#include "shoal/backends/cpu/hardware.h"
#include "shoal/base/error.h"
#include "shoal/base/stopwatch.h"

namespace shoal::cpu {
namespace {

// Longer than the gaps between a step's operations, and short enough to waste little when a step is over.
constexpr std::chrono::microseconds kSpinTime{300};

double thread_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

// Adam's moments of rarely seen tokens decay into subnormals, which some CPUs handle a hundred times slower.
class SubnormalsAsZero {
#if defined(__x86_64__)
 public:
  SubnormalsAsZero() { _mm_setcsr(saved_ | kFlushInputsAndResults); }
  ~SubnormalsAsZero() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushInputsAndResults = 0x8040;
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace

ThreadTeam::ThreadTeam(int size) : may_spin_(size <= usable_cores()) {
  try {
    for (int thread = 1; thread < size; ++thread) workers_.emplace_back([this, thread] { work(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}", size, error.what());
  }
}

ThreadTeam::~ThreadTeam() { stop(); }

void ThreadTeam::stop() {
  stopping_ = true;
  wake_sleepers();
  for (std::thread& worker : workers_) worker.join();
}

template <class Condition>
void ThreadTeam::wait_until(const Condition& condition) {
  if (may_spin_) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (std::chrono::steady_clock::now() < deadline) {
      if (condition()) return;
    }
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  wake_.wait(lock, condition);
  --sleepers_;
}

void ThreadTeam::wake_sleepers() {
  if (sleepers_ == 0) return;
  const std::lock_guard lock(mutex_);
  wake_.notify_all();
}

void ThreadTeam::run(const Job& job) {
  if (times_ && job.count > 1) {
    run_timed(job, *times_);
  } else {
    share(job);
  }
}

void ThreadTeam::run_timed(const Job& job, SharedTimes& times) {
  struct Timed {
    const Job& job;
    double* seconds;
  };
  std::vector<double> seconds(job.count);
  const Timed timed{job, seconds.data()};
  const Stopwatch watch;
  share({&timed, job.count, [](const void* erased, int64_t task, int thread) {
           const Timed& own = *static_cast<const Timed*>(erased);
           const double before = thread_seconds();
           own.job.call(own.job.body, task, thread);
           own.seconds[task] = thread_seconds() - before;
         }});
  std::vector<double> ends(size());
  for (const double task : seconds) {
    *std::ranges::min_element(ends) += task;
    times.work += task;
  }
  times.span += std::ranges::max(ends);
  times.elapsed += watch.seconds();
}

void ThreadTeam::share(const Job& job) {
  [[maybe_unused]] const SubnormalsAsZero flushing;
  if (job.count <= 1 || workers_.empty()) {
    for (int64_t task = 0; task < job.count; ++task) job.call(job.body, task, 0);
    return;
  }
  job_ = job;
  unfinished_ = job.count;
  unclaimed_ = job.count;
  wake_sleepers();
  take_tasks(0);
  wait_until([this] { return unfinished_ == 0; });
}

void ThreadTeam::take_tasks(int thread) {
  for (int64_t left = unclaimed_--; left > 0; left = unclaimed_--) {
    job_.call(job_.body, job_.count - left, thread);
    if (--unfinished_ == 0 && thread != 0) wake_sleepers();
  }
}

void ThreadTeam::work(int thread) {
  [[maybe_unused]] const SubnormalsAsZero flushing;
  while (!stopping_) {
    wait_until([this] { return unclaimed_ > 0 || stopping_; });
    take_tasks(thread);
  }
}

}  // namespace shoal::cpu
