#include "shoal/plan/layer_split.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

#include "shoal/base/error.h"
#include "shoal/base/wording.h"

namespace shoal::plan {
namespace {

// For each machine, the cost of one layer, of two, and so on while they fit.
using CostTable = std::vector<std::vector<double>>;

// Each has one layer. The rest go to those for which a layer costs least, up to their limits.
std::vector<int64_t> cheapest_within(const std::vector<int64_t>& limits,
                                     const std::vector<size_t>& cheapest_first, int64_t layers) {
  std::vector<int64_t> counts(limits.size(), 1);
  layers -= std::ssize(counts);
  for (const size_t machine : cheapest_first) {
    const int64_t more = std::min(limits[machine] - 1, layers);
    counts[machine] += more;
    layers -= more;
  }
  return counts;
}

}  // namespace

LayerSplit LayerSplit::parse(std::string_view text) {
  if (text.empty() || text == "speed") return {};
  if (text == "memory") return {Kind::memory};
  LayerSplit split{Kind::manual};
  for (size_t start = 0; start <= text.size();) {
    const std::string_view item = text.substr(start, text.find(',', start) - start);
    start += item.size() + 1;
    const size_t equals = std::min(item.find('='), item.size());
    const std::string id(item.substr(0, equals));
    const std::string_view digits = item.substr(std::min(equals + 1, item.size()));
    int32_t count = -1;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), count).ptr;
    if (id.empty() || count < 0 || end != digits.data() + digits.size()) {
      fail_input(
          "--layer-split must be speed, memory, or layers by node id as in desk=19,laptop=9, not '{}'{}",
          text, did_you_mean(text, {"speed", "memory"}));
    }
    if (std::ranges::any_of(split.manual, [&](const auto& earlier) { return earlier.first == id; }))
      fail_input("--layer-split names {} twice", id);
    split.manual.emplace_back(id, count);
  }
  return split;
}

std::vector<int64_t> split_in_proportion(const std::vector<uint64_t>& weights, int64_t total) {
  const uint64_t all = std::max<uint64_t>(std::reduce(weights.begin(), weights.end()), 1);
  std::vector<int64_t> counts;
  uint64_t so_far = 0;
  int64_t given = 0;
  for (const uint64_t weight : weights) {
    so_far += weight;
    const auto end = static_cast<int64_t>(static_cast<__uint128_t>(so_far) * total / all);
    counts.push_back(end - std::exchange(given, end));
  }
  return counts;
}

std::vector<int64_t> cheapest_split(size_t machines, int64_t layers, double slowest_weight,
                                    const StageCost& cost) {
  CostTable costs(machines);
  std::vector<std::pair<double, size_t>> raises;
  for (size_t machine = 0; machine < machines; ++machine) {
    for (int64_t count = 1; count + static_cast<int64_t>(machines) - 1 <= layers; ++count) {
      const double own = cost(machine, count);
      if (!std::isfinite(own)) break;
      costs[machine].push_back(own);
      raises.emplace_back(own, machine);
    }
    if (costs[machine].empty()) return {};
  }
  std::vector<size_t> cheapest_first(machines);
  std::iota(cheapest_first.begin(), cheapest_first.end(), 0);
  std::ranges::stable_sort(cheapest_first, {}, [&](size_t machine) {
    return costs[machine].size() > 1 ? costs[machine][1] - costs[machine][0] : 0;
  });

  // Each bound on the largest cost lets one machine have a layer more.
  std::ranges::sort(raises);
  std::vector<int64_t> limits(machines);
  std::vector<int64_t> best;
  double least = INFINITY;
  int64_t room = 0;
  for (const auto& [largest, raised] : raises) {
    ++limits[raised];
    if (++room < layers || std::ranges::min(limits) == 0) continue;
    if (slowest_weight * largest >= least) break;
    std::vector<int64_t> counts = cheapest_within(limits, cheapest_first, layers);
    double total = slowest_weight * largest;
    for (size_t machine = 0; machine < machines; ++machine) total += costs[machine][counts[machine] - 1];
    if (total >= least * (1 - 1e-9)) continue;
    least = total;
    best = std::move(counts);
  }
  return best;
}

}  // namespace shoal::plan
