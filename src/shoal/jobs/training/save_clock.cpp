#include "shoal/jobs/training/save_clock.h"

#include <algorithm>

namespace shoal {

void SaveClock::begin(uint64_t state_bytes) {
  constexpr double kGuessedBytesPerSecond = 50e6;
  at_risk_ = ranks_age_ = 0;
  steps_ = 0;
  if (!snapshot_seconds_) snapshot_seconds_ = static_cast<double>(state_bytes) / kGuessedBytesPerSecond;
}

void SaveClock::note_step(double seconds) {
  at_risk_ += seconds;
  ranks_age_ += seconds;
  ++steps_;
}

void SaveClock::note_checkpoint() {
  since_checkpoint_ = {};
  at_risk_ = 0;
}

void SaveClock::note_snapshot(double seconds) {
  snapshot_seconds_ = seconds;
  at_risk_ = 0;
  longest_interval_ = std::max(longest_interval_, ranks_age_ / 3);
}

void SaveClock::note_setback() { longest_interval_ = ranks_age_ / 3; }

bool SaveClock::is_snapshot_due() const {
  constexpr double kStepsPerSnapshot = 19;  // in time
  return at_risk_ > 0 &&
         at_risk_ >= std::min(kStepsPerSnapshot * snapshot_seconds_.value_or(0), longest_interval_);
}

}  // namespace shoal
