// The learning rate of each step.
#pragma once

#include <cstdint>

namespace shoal {

struct Schedule {
  enum class Decay : uint8_t { constant, linear, cosine };

  double peak = 0;
  Decay decay = Decay::constant;
  int64_t warmup = 0;       // the rate rises to the peak at this step
  int64_t decay_steps = 0;  // and falls to the floor just after this one, so that every step learns
  double floor_ratio = 0;

  // Steps count from 1.
  double rate(int64_t step) const;
};

}  // namespace shoal
