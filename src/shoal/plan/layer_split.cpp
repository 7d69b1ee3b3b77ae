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

struct PartialSplit {
  double largest = 0;
  double sum = 0;
  std::vector<int64_t> counts;
};

// Keeps those that no other beats in both figures.
void keep_unbeaten(std::vector<PartialSplit>& splits) {
  std::ranges::sort(splits, {},
                    [](const PartialSplit& split) { return std::pair(split.largest, split.sum); });
  std::vector<PartialSplit> kept;
  for (PartialSplit& split : splits) {
    if (kept.empty() || split.sum < kept.back().sum * (1 - 1e-9)) kept.push_back(std::move(split));
  }
  splits = std::move(kept);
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
  // By the number of layers that the machines so far have taken.
  std::vector<std::vector<PartialSplit>> reached(layers + 1);
  reached[0].emplace_back();
  for (size_t machine = 0; machine < machines; ++machine) {
    std::vector<std::vector<PartialSplit>> next(layers + 1);
    for (int64_t end = machine + 1 == machines ? layers : 1; end <= layers; ++end) {
      for (int64_t first = 0; first < end; ++first) {
        const double own = reached[first].empty() ? INFINITY : cost(machine, first, end);
        if (!std::isfinite(own)) continue;
        for (const PartialSplit& before : reached[first]) {
          next[end].push_back({std::max(before.largest, own), before.sum + own, before.counts});
          next[end].back().counts.push_back(end - first);
        }
      }
      keep_unbeaten(next[end]);
    }
    reached = std::move(next);
  }
  const auto best = std::ranges::min_element(reached[layers], {}, [&](const PartialSplit& split) {
    return slowest_weight * split.largest + split.sum;
  });
  return best == reached[layers].end() ? std::vector<int64_t>() : best->counts;
}

}  // namespace shoal::plan
