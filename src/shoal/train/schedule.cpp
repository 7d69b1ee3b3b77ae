#include "shoal/train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace shoal {

int64_t Schedule::usual_warmup(Decay decay, int64_t steps) {
  return decay == Decay::constant ? 0 : std::llround(0.03 * static_cast<double>(steps));
}

double Schedule::rate(int64_t step) const {
  if (const auto next = std::ranges::lower_bound(restarts, step); next != restarts.begin()) {
    const int64_t start = *std::prev(next);
    const int64_t steps = (next == restarts.end() ? last_step : *next) - start;
    return Schedule{peak, decay, usual_warmup(decay, steps), steps, floor_ratio}.rate(step - start);
  }
  if (step <= warmup) return peak * static_cast<double>(step) / static_cast<double>(warmup);
  if (decay == Decay::constant) return peak;
  if (step > decay_steps) return peak * floor_ratio;
  const double done = static_cast<double>(step - 1 - warmup) / static_cast<double>(decay_steps - warmup);
  const double left = decay == Decay::linear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return peak * (floor_ratio + (1 - floor_ratio) * left);
}

}  // namespace shoal
