// What it takes to send something to another machine.
#pragma once

#include <cmath>

namespace shoal {

struct LinkSpeed {
  double latency = 0;  // seconds, one way
  double bytes_per_second = 0;

  double seconds_for(double bytes) const { return latency + bytes / bytes_per_second; }
};

// Between machines that cannot reach each other.
constexpr LinkSpeed kNoLink = {INFINITY, 1};

}  // namespace shoal
