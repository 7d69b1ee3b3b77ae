// The learning rate of each step.
#pragma once

#include <cstdint>
#include <vector>

namespace shoal {

struct Schedule {
  enum class Decay : uint8_t { constant, linear, cosine };

  double peak = 0;
  Decay decay = Decay::constant;
  int64_t warmup = 0;       // the rate rises to the peak at this step
  int64_t decay_steps = 0;  // and falls to the floor just after this one, so that every step learns
  double floor_ratio = 0;
  // Rising. From each to the next, or to `last_step`, the rate warms up as by default and decays again.
  std::vector<int64_t> restarts;
  int64_t last_step = 0;

  static int64_t usual_warmup(Decay decay, int64_t steps);

  // Steps count from 1.
  double rate(int64_t step) const;
};

}  // namespace shoal
