#include "shoal/train/schedule.h"

#include <cmath>
#include <numbers>

namespace shoal {

double Schedule::rate(int64_t step) const {
  if (step <= warmup) return peak * static_cast<double>(step) / static_cast<double>(warmup);
  if (decay == Decay::constant) return peak;
  if (step > decay_steps) return peak * floor_ratio;
  const double done = static_cast<double>(step - 1 - warmup) / static_cast<double>(decay_steps - warmup);
  const double left = decay == Decay::linear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return peak * (floor_ratio + (1 - floor_ratio) * left);
}

}  // namespace shoal
