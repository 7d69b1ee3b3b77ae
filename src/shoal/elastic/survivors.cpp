#include "shoal/elastic/survivors.h"

#include <algorithm>
#include <map>
#include <set>

namespace shoal::cluster {

Census take_census(const std::vector<Holder>& holders, int64_t saved_step) {
  std::map<int64_t, std::map<int64_t, size_t>, std::greater<>> by_step;
  std::set<int64_t> held;
  for (size_t index = 0; index < holders.size(); ++index) {
    if (holders[index].step <= saved_step) continue;
    by_step[holders[index].step.value()].try_emplace(holders[index].stage, index);
    held.insert(holders[index].stage);
  }
  const int64_t stages = std::ranges::max(holders, {}, &Holder::stage).stage + 1;
  Census census;
  for (const auto& [step, of_stages] : by_step) {
    if (std::ssize(of_stages) < stages) continue;
    census.step = step;
    for (const auto& [stage, index] : of_stages) census.holders.push_back(index);
    return census;
  }
  std::set<int64_t> hoped_for = held;
  for (const Holder& holder : holders) {
    if (holder.is_finishing || holder.may_return) hoped_for.insert(holder.stage);
    census.awaits_pass = census.awaits_pass || holder.is_finishing;
    if (holder.may_return && !held.contains(holder.stage)) census.awaited.push_back(holder.id);
  }
  return std::ssize(hoped_for) == stages ? census : Census();
}

}  // namespace shoal::cluster
