// Where the time of a real step goes, beside the least that the hardware allows.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/backends/shape/shape_backend.h"
#include "shoal/backends/xla/xla_backend.h"
#include "shoal/base/json_fwd.h"
#include "shoal/base/stopwatch.h"

namespace shoal::plan {

// Of one kind of operation in one step.
struct OperationCost {
  int64_t calls = 0;
  double seconds = 0;
  cpu::SharedTimes shared;
  // What the needed work takes at the limits, by which of the two holds each part of it back.
  double arithmetic_seconds = 0;
  double memory_seconds = 0;
};

struct StepCost {
  double seconds = 0;  // since the step before ended
  std::map<std::string_view, OperationCost> operations;

  // Operations come dearest first. `serial_share` is the part of the processor time in which the other
  // threads had nothing to do, and `threads_used` how many would be busy if each had a core.
  Json to_json() const;
};

class Profile {
 public:
  // A step ends with each operation named `last_operation`. `backend` has its options.
  Profile(std::string_view last_operation, const Expected& backend);

  // For a backend of that many threads, whose limits it measures first. This must outlive the watcher, whose
  // own time is left out of the steps'.
  OperationWatcher watcher(int threads);

  // For XLA's devices, whose limits are what large products and reads achieve. A program has no operations to
  // tell apart, so those of the first few steps are to run one by one, and the later steps are timed whole.
  OperationWatcher watcher(const XlaOptions& options);
  bool runs_apart() const;

  // As --device names it.
  const std::string& device() const { return device_; }
  int threads() const { return threads_; }
  const cpu::Limits& limits() const { return limits_; }
  std::optional<StepCost> first_step() const;
  // Of the latest steps but the first, so that neither warming up nor saving nor validating shows.
  std::optional<StepCost> median_step() const;
  // The median of those that ran whole, but for the ones that compiled.
  std::optional<double> whole_step_seconds() const;

 private:
  void add(Backend& backend, const op::Operation& operation, const OperationTimes& times);

  void add_to_whole_step(std::string_view name);

  std::string device_ = "cpu";
  int threads_ = 0;
  cpu::Limits limits_;
  std::string_view last_operation_;
  Expected backend_;
  mutable std::mutex mutex_;
  std::optional<StepCost> first_;
  std::deque<StepCost> latest_;
  std::deque<double> whole_steps_;
  StepCost open_;
  std::optional<Stopwatch> since_last_;
};

}  // namespace shoal::plan
