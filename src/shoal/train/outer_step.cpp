#include "shoal/train/outer_step.h"

#include <algorithm>
#include <cmath>

namespace shoal {
namespace {

constexpr size_t kDeltaGroup = 256;

}  // namespace

void put_delta(WireWriter& message, std::span<const float> anchor, std::span<const float> weights) {
  std::vector<float> scales;
  std::vector<int8_t> levels(anchor.size());
  for (size_t first = 0; first < anchor.size(); first += kDeltaGroup) {
    const size_t end = std::min(first + kDeltaGroup, anchor.size());
    float largest = 0;
    for (size_t i = first; i < end; ++i) largest = std::max(largest, std::abs(anchor[i] - weights[i]));
    const float scale = scales.emplace_back(largest / 127);
    for (size_t i = first; i < end && std::isnormal(scale); ++i)
      levels[i] = static_cast<int8_t>(std::lrint((anchor[i] - weights[i]) / scale));
  }
  message.put(scales).put(levels);
}

void add_delta(WireReader& message, float share, std::span<float> sum) {
  const std::vector<float> scales = message.list<float>();
  const std::vector<int8_t> levels = message.list<int8_t>();
  if (levels.size() != sum.size() || scales.size() * kDeltaGroup < sum.size())
    fail("a replica sent a delta of the wrong size");
  for (size_t i = 0; i < sum.size(); ++i)
    sum[i] += share * scales[i / kDeltaGroup] * static_cast<float>(levels[i]);
}

void take_outer_step(std::span<const float> delta, float strength, std::span<float> momentum,
                     std::span<float> anchor) {
  for (size_t i = 0; i < anchor.size(); ++i) {
    momentum[i] = kOuterMomentum * momentum[i] + delta[i];
    anchor[i] -= std::lerp(delta[i], kOuterRate * (delta[i] + kOuterMomentum * momentum[i]), strength);
  }
}

}  // namespace shoal
