// How a model's layers are shared among machines, in order.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::plan {

// A --layer-split.
struct LayerSplit {
  enum class Kind : uint8_t { speed, memory, manual };

  Kind kind = Kind::speed;
  std::vector<std::pair<std::string, int64_t>> manual;  // node id and its layers

  // "speed", "memory" or "desk=19,laptop=9". Throws InputError.
  static LayerSplit parse(std::string_view text);
};

// Counts that sum to `total`: a part ends at floor(its cumulative share x total). Some may be 0.
std::vector<int64_t> split_in_proportion(const std::vector<uint64_t>& weights, int64_t total);

// What that many layers cost a machine. It must rise in equal steps, and is infinite once they do not fit.
using StageCost = std::function<double(size_t machine, int64_t layers)>;

// The layers of each machine, at least one, that give the least `slowest_weight` x the largest cost + the sum
// of the costs: a pipeline's time is of that form. Empty if no split fits.
std::vector<int64_t> cheapest_split(size_t machines, int64_t layers, double slowest_weight,
                                    const StageCost& cost);

}  // namespace shoal::plan
