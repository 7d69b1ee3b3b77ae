// Merging replicas that have trained apart, as in DiLoCo: what they moved by, on average, is the gradient of
// an outer step with Nesterov's momentum.
#pragma once

#include <span>

#include "shoal/comm/wire.h"

namespace shoal {

constexpr float kOuterRate = 0.7F;
constexpr float kOuterMomentum = 0.9F;

// Writes anchor - weights, in 8 bits with a scale for each 256 values.
void put_delta(WireWriter& message, std::span<const float> anchor, std::span<const float> weights);

// Reads such a delta, and adds `share` of it to `sum`.
void add_delta(WireReader& message, float share, std::span<float> sum);

// Moves the anchor, from which every replica then goes on. `strength` is 1 for the whole outer step, and 0
// for the plain mean of the replicas: once the learning rate has decayed, they could not undo an overshoot.
void take_outer_step(std::span<const float> delta, float strength, std::span<float> momentum,
                     std::span<float> anchor);

}  // namespace shoal
