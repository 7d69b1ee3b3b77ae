#include "shoal/elastic/slowdown.h"

#include <algorithm>
#include <utility>

namespace shoal::cluster {

void SlowdownWatch::forget_pace() {
  paces_.clear();
  window_ = worst_step_ = {};
}

std::optional<double> SlowdownWatch::note_step(uint64_t kind, double size, double seconds) {
  constexpr size_t kGroup = 3;
  constexpr size_t kSampledSteps = 5 * kGroup;
  constexpr double kMostPatience = 600;
  size = std::max(size, 1.0);
  Pace& pace = paces_[kind];
  // The usual pace is the best median of the first few groups of steps, the very first being warm-up.
  if (pace.first.size() < kSampledSteps) {
    pace.first.push_back(seconds / size);
    if (pace.first.size() % kGroup == 0) {
      std::sort(pace.first.end() - kGroup, pace.first.end());
      pace.usual = std::min(pace.usual, pace.first.end()[-2]);
    }
  }
  if (pace.first.size() < kGroup) return std::nullopt;

  // The worst step is left out, as it may hold a pause or a compilation.
  Time step{seconds, pace.usual * size};
  if (step.taken - step.usual > worst_step_.taken - worst_step_.usual) std::swap(step, worst_step_);
  window_ = {window_.taken + step.taken, window_.usual + step.usual};
  if (window_.taken < patience_) return std::nullopt;
  const double factor = window_.taken / window_.usual;
  window_ = worst_step_ = {};
  if (factor <= 2) return std::nullopt;
  patience_ = std::min(2 * patience_, kMostPatience);
  return factor;
}

}  // namespace shoal::cluster
