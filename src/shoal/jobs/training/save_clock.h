// When a run is next to be saved. It lasts while the run's ranks come and go.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "shoal/base/stopwatch.h"

namespace shoal {

class SaveClock {
 public:
  // For new ranks, which start from a checkpoint.
  void begin(uint64_t state_bytes);

  void note_step(double seconds);
  void note_checkpoint();
  void note_snapshot(double seconds);
  // After a loss that has undone steps.
  void note_setback();

  double seconds_since_checkpoint() const { return since_checkpoint_.seconds(); }
  // Of the steps that are in neither a checkpoint nor a snapshot.
  double seconds_at_risk() const { return at_risk_; }
  // On the present ranks.
  double mean_step_seconds() const { return steps_ > 0 ? ranks_age_ / static_cast<double>(steps_) : 0; }
  // Snapshots take 5% of the time, or more if ranks have lately not lasted from one to the next.
  bool is_snapshot_due() const;

 private:
  Stopwatch since_checkpoint_;
  double at_risk_ = 0;
  double ranks_age_ = 0;  // in seconds of steps
  int64_t steps_ = 0;
  std::optional<double> snapshot_seconds_;
  double longest_interval_ = INFINITY;
};

}  // namespace shoal
