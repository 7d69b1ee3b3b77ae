#include "shoal/elastic/slowdown.h"

#include <algorithm>

namespace shoal::cluster {

void SlowdownWatch::forget_pace() {
  first_paces_.clear();
  slow_steps_ = 0;
}

std::optional<double> SlowdownWatch::note_step(uint64_t kind, double size, double seconds) {
  constexpr size_t kSampledSteps = 5;
  constexpr double kMostPatience = 600;
  std::vector<double>& paces = first_paces_[kind];
  const double pace = seconds / std::max(size, 1.0);
  if (paces.size() < kSampledSteps) {
    paces.insert(std::ranges::upper_bound(paces, pace), pace);
    return std::nullopt;
  }
  const double usual = paces[kSampledSteps / 2];
  if (pace <= 2 * usual) slow_steps_ = 0;
  if (slow_steps_ == 0) slow_seconds_ = usual_seconds_ = 0;
  if (pace <= 2 * usual) return std::nullopt;
  slow_seconds_ += seconds;
  usual_seconds_ += seconds * usual / pace;
  // One slow step may be a pause, or a compilation.
  if (++slow_steps_ < 2 || slow_seconds_ < patience_) return std::nullopt;
  slow_steps_ = 0;
  patience_ = std::min(2 * patience_, kMostPatience);
  return slow_seconds_ / usual_seconds_;
}

}  // namespace shoal::cluster
