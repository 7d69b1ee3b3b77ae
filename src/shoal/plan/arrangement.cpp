#include "shoal/plan/arrangement.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ranges>
#include <set>
#include <utility>

#include "shoal/base/error.h"
#include "shoal/base/wording.h"

namespace shoal::plan {
namespace {

using Machines = std::vector<size_t>;  // indices of candidates

constexpr double kMuchSlower = 10;  // of links, whose timings are rough

int64_t passes_of(const Part& part) { return (part.examples + part.micro_batch - 1) / part.micro_batch; }

// Predictions are not exact, so other machines must promise a clear gain: 10% for the first, 2% for each
// more.
double handicapped(const std::optional<Arrangement>& arrangement) {
  if (!arrangement || !arrangement->fits) return INFINITY;
  const auto others =
      std::ranges::count_if(arrangement->parts, [](const Part& part) { return part.machine != 0; });
  return arrangement->seconds * (others == 0 ? 1 : 1.08 + 0.02 * static_cast<double>(others)) +
         arrangement->fetching_seconds;
}

void keep_better(std::optional<Arrangement>& best, std::optional<Arrangement> other) {
  if (handicapped(other) < handicapped(best)) best = std::move(other);
}

class Arranger {
 public:
  Arranger(const std::vector<Candidate>& machines, const Workload& work) : machines_(machines), work_(work) {}

  Arrangement assess(std::vector<Part> parts) const {
    Arrangement result{std::move(parts), {}, 0, true};
    Machines order;
    for (const Part& part : result.parts) order.push_back(part.machine);
    double slowest = 0;
    double slowest_update = 0;
    for (size_t place = 0; place < order.size(); ++place) {
      const Part& part = result.parts[place];
      const PartCost cost = work_.cost(part);
      result.peak_bytes.push_back(cost.peak_bytes);
      const double share = static_cast<double>(part.layers.count) / static_cast<double>(work_.layers);
      result.fetching_seconds = std::max(result.fetching_seconds,
                                         sending(0, part.machine, share * work_.weight_bytes) / work_.steps);
      result.fits = result.fits && cost.peak_bytes <= machines_[part.machine].memory;
      if (part.has_replicas) {
        slowest = std::max(slowest, replica_seconds(part, cost));
        continue;
      }
      const double seconds = stage_seconds(order, place, part, cost);
      result.seconds += seconds;
      slowest = std::max(slowest, seconds * further_passes(part));
      slowest_update = std::max(slowest_update, cost.update_seconds);
    }
    result.seconds +=
        slowest + slowest_update + (result.has_replicas() ? merging_seconds(order) : ends_seconds(order));
    result.fits = result.fits && std::isfinite(result.seconds);
    return result;
  }

  // Machines that are given no layers are left out. Of the micro-batches, the fastest that fits.
  Arrangement stages_of(const Machines& order, const std::vector<int64_t>& counts) const {
    std::optional<Arrangement> best;
    for (const int64_t micro_batch : work_.micro_batches) {
      Arrangement other = assess(stage_parts(order, counts, micro_batch));
      if (!best || handicapped(other) < handicapped(best)) best = std::move(other);
    }
    return *best;
  }

  std::optional<Arrangement> best_stages(const Machines& chosen) const {
    // The token table and the head may fit only on the largest machines.
    Machines largest_at_ends = chosen;
    std::ranges::stable_sort(largest_at_ends, std::greater(),
                             [&](size_t one) { return machines_[one].memory; });
    std::ranges::rotate(largest_at_ends, largest_at_ends.begin() + 1);
    std::optional<Arrangement> best;
    std::vector<Machines> orders = {chosen, largest_at_ends};
    // Turned so that its slowest link lies between the last stage and the first, which need it least.
    Machines& turned = orders.emplace_back(chosen);
    const auto link_into = [&](size_t place) {
      return sending(chosen[(place + chosen.size() - 1) % chosen.size()], chosen[place],
                     work_.bytes_between_stages);
    };
    const size_t slowest = std::ranges::max(std::views::iota(size_t{0}, chosen.size()), {}, link_into);
    std::ranges::rotate(turned, turned.begin() + static_cast<ptrdiff_t>(slowest));
    if (chosen.size() < 3 || link_into(slowest) <= kMuchSlower * link_into(0)) orders.pop_back();
    for (const Machines& order : orders) {
      for (const int64_t micro_batch : work_.micro_batches) {
        const std::vector<int64_t> counts =
            cheapest_split(order.size(), work_.layers, further_passes(stage_part(order, 0, {}, micro_batch)),
                           [&](size_t place, int64_t first, int64_t end) -> double {
                             const Part part = stage_part(order, place, {first, end - first}, micro_batch);
                             const PartCost cost = work_.cost(part);
                             if (cost.peak_bytes > machines_[part.machine].memory) return INFINITY;
                             return stage_seconds(order, place, part, cost) +
                                    cost.update_seconds / static_cast<double>(passes_of(part));
                           });
        if (!counts.empty()) keep_better(best, assess(stage_parts(order, counts, micro_batch)));
      }
    }
    return best;
  }

  std::optional<Arrangement> best_replicas(const Machines& chosen) const {
    if (!work_.bytes_between_replicas || chosen.size() < 2 || std::ssize(chosen) > work_.examples)
      return std::nullopt;
    std::optional<Arrangement> best;
    for (const int64_t micro_batch : work_.micro_batches) {
      std::vector<Part> parts;
      std::vector<PartCost> costs;
      for (const size_t machine : chosen) {
        parts.push_back({machine, {0, work_.layers}, 1, micro_batch, 1, true});
        costs.push_back(work_.cost(parts.back()));
      }
      // Each further example goes to the machine that would be done with it first.
      for (int64_t given = std::ssize(parts); given < work_.examples; ++given) {
        ++std::ranges::min_element(parts, {}, [&](const Part& part) {
            Part more = part;
            ++more.examples;
            return replica_seconds(more, costs[&part - parts.data()]);
          })->examples;
      }
      keep_better(best, assess(std::move(parts)));
    }
    return best;
  }

  // From the fastest few machines, one is added or dropped for as long as that helps. A `count`
  // above 0 fixes their number.
  template <class Arrange>
  std::optional<Arrangement> search(int64_t count, const Arrange& arrange) const {
    std::optional<Arrangement> best;
    std::set<size_t> best_set;
    std::set<std::set<size_t>> tried;
    const auto attempt = [&](const std::set<size_t>& set) {
      if (count > 0 && std::ssize(set) != std::min(count, std::ssize(machines_))) return false;
      if (set.size() < 2 || !tried.insert(set).second) return false;
      std::optional<Arrangement> other = arrange(Machines(set.begin(), set.end()));
      if (handicapped(other) >= handicapped(best)) return false;
      best = std::move(other);
      best_set = set;
      return true;
    };
    Machines ranked = everyone();
    for (const bool by_memory : {false, true}) {
      std::ranges::stable_sort(ranked, {}, [&](size_t one) {
        return by_memory ? -static_cast<double>(machines_[one].memory) : alone(one).seconds;
      });
      for (auto end = ranked.begin(); end++ != ranked.end();) attempt({ranked.begin(), end});
    }
    for (bool has_improved = best.has_value(); std::exchange(has_improved, false);) {
      for (const size_t machine : ranked) {
        std::set<size_t> other = best_set;
        if (other.erase(machine) == 0) other.insert(machine);
        has_improved = attempt(other) || has_improved;
      }
    }
    return best;
  }

  Arrangement alone(size_t machine) const { return stages_of({machine}, {work_.layers}); }

  Machines everyone() const {
    Machines all(machines_.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

 private:
  double sending(size_t from, size_t to, double bytes) const {
    if (from == to) return 0;
    const auto [earlier, later] = std::minmax(from, to);
    const Candidate& node = machines_[later];
    if (earlier == 0) return node.link.seconds_for(bytes);
    const auto timed = node.node_links.find(earlier);
    return timed == node.node_links.end() ? 0 : timed->second.seconds_for(bytes);
  }

  // After the first micro-batch has gone through every stage, the slowest sets the pace.
  static double further_passes(const Part& part) {
    return std::max(static_cast<double>(part.examples) / static_cast<double>(part.micro_batch) - 1, 0.0);
  }

  double stage_seconds(const Machines& order, size_t place, const Part& part, const PartCost& cost) const {
    const double bytes = work_.bytes_between_stages * static_cast<double>(part.micro_batch);
    double seconds = cost.pass_seconds;
    if (place + 1 < order.size()) seconds += sending(part.machine, order[place + 1], bytes);
    if (place > 0 && work_.has_backward) seconds += sending(part.machine, order[place - 1], bytes);
    return seconds;
  }

  double ends_seconds(const Machines& order) const {
    const double tied =
        work_.bytes_between_ends > 0 ? sending(order.front(), order.back(), 2 * work_.bytes_between_ends) : 0;
    return sending(0, order.front(), 0) + tied + sending(order.back(), 0, 0);
  }

  static double replica_seconds(const Part& part, const PartCost& cost) {
    return cost.pass_seconds * static_cast<double>(part.examples) / static_cast<double>(part.micro_batch) +
           cost.update_seconds;
  }

  // Each replica sends and receives all but its own share twice: to be summed, and as sums.
  double merging_seconds(const Machines& order) const {
    const auto count = static_cast<double>(order.size());
    const double bytes = work_.bytes_between_replicas.value_or(0) * 2 * (count - 1) / count;
    double seconds = 0;
    for (const size_t machine : order) {
      for (const size_t other : order) seconds = std::max(seconds, 2 * sending(machine, other, bytes));
    }
    return seconds;
  }

  Part stage_part(const Machines& order, size_t place, Range layers, int64_t micro_batch) const {
    Part part{order[place], layers, work_.examples, micro_batch};
    if (work_.has_backward) part.in_flight = std::min<int64_t>(passes_of(part), order.size() - place);
    return part;
  }

  std::vector<Part> stage_parts(const Machines& order, const std::vector<int64_t>& counts,
                                int64_t micro_batch) const {
    Machines used;
    for (size_t place = 0; place < order.size(); ++place) {
      if (counts[place] > 0) used.push_back(order[place]);
    }
    std::vector<Part> parts;
    for (const int64_t count : counts) {
      if (count > 0)
        parts.push_back(stage_part(used, parts.size(), {parts.empty() ? 0 : parts.back().layers.end(), count},
                                   micro_batch));
    }
    return parts;
  }

  const std::vector<Candidate>& machines_;
  const Workload& work_;
};

std::string duration_text(double seconds) {
  return seconds < 1 ? fmt::format("{:.3g} ms", seconds * 1000) : fmt::format("{:.1f} s", seconds);
}

std::string title_of(const std::vector<Candidate>& machines, const Arrangement& arrangement) {
  if (arrangement.parts.size() == 1) return machines[arrangement.parts.front().machine].id + " alone";
  return fmt::format("{} {}", arrangement.parts.size(),
                     arrangement.has_replicas() ? "replicas" : "pipeline stages");
}

std::string account_of(const std::vector<Candidate>& machines, const Workload& work,
                       const Arrangement& arrangement, std::string_view why_left_out) {
  std::string text = title_of(machines, arrangement);
  if (std::isfinite(arrangement.seconds))
    text += fmt::format(", about {} a step", duration_text(arrangement.seconds));
  size_t width = 0;
  for (const Candidate& machine : machines) width = std::max(width, machine.id.size());
  for (size_t place = 0; place < arrangement.parts.size(); ++place) {
    const Part& part = arrangement.parts[place];
    const std::string share = part.has_replicas
                                  ? fmt::format("{} of {} examples", part.examples, work.examples)
                                  : fmt::format("layers {}-{}", part.layers.first, part.layers.end() - 1);
    text +=
        fmt::format("\n  {:<{}}  {}, in {} of its {}", machines[part.machine].id, width, share,
                    human_bytes(arrangement.peak_bytes[place]), human_bytes(machines[part.machine].memory));
  }
  for (size_t machine = 0; machine < machines.size(); ++machine) {
    if (machines[machine].memory == 0 || std::ranges::count(arrangement.parts, machine, &Part::machine) > 0)
      continue;
    const bool has_room =
        work.cost({machine, {work.layers / 2, 1}, work.examples}).peak_bytes <= machines[machine].memory;
    text += fmt::format("\n  {:<{}}  left out: {}", machines[machine].id, width,
                        has_room ? why_left_out : "it has no room for a layer");
  }
  return text;
}

ArrangementChoice choose_by_speed(const std::vector<Candidate>& machines, const Workload& work,
                                  const Demands& demands) {
  const Arranger arranger(machines, work);
  std::optional<Arrangement> alone;
  bool is_held_back = false;
  for (const size_t machine : arranger.everyone()) {
    Arrangement other = arranger.alone(machine);
    is_held_back = is_held_back || !other.fits;
    keep_better(alone, std::move(other));
  }
  const std::array<std::pair<std::string_view, std::optional<Arrangement>>, 3> kinds = {{
      {"no machine can hold it alone", alone},
      {"no pipeline fits",
       arranger.search(demands.stages, [&](const Machines& set) { return arranger.best_stages(set); })},
      {"replicas do not fit",
       arranger.search(demands.replicas, [&](const Machines& set) { return arranger.best_replicas(set); })},
  }};
  const auto* best = demands.stages != 0 ? &kinds[1] : demands.replicas != 0 ? &kinds[2] : nullptr;
  const bool is_demanded = best != nullptr && best->second;
  if (!is_demanded)
    best = std::ranges::min_element(kinds, {}, [](const auto& kind) { return handicapped(kind.second); });
  if (!best->second) {
    std::vector<std::string> sizes;
    sizes.reserve(machines.size());
    for (const Candidate& machine : machines) {
      if (machine.memory > 0)
        sizes.push_back(fmt::format("{} has {}", machine.id, human_bytes(machine.memory)));
    }
    const uint64_t needed = arranger.alone(0).peak_bytes.front();
    return {std::nullopt,
            fmt::format("the job does not fit: one machine would need {}, and {}", human_bytes(needed),
                        sizes.empty() ? "there is none" : comma_list(sizes)),
            true, needed};
  }
  std::string why = account_of(machines, work, *best->second, "with it, the job would not be clearly faster");
  if (is_demanded) why.insert(why.find(','), " as asked");
  std::vector<std::string> others;
  for (const auto& kind : kinds) {
    if (&kind == best || machines.size() == 1 || (&kind == &kinds.back() && !work.bytes_between_replicas))
      continue;
    others.push_back(kind.second ? fmt::format("{} would take {}", title_of(machines, *kind.second),
                                               duration_text(kind.second->seconds))
                                 : std::string(kind.first));
  }
  if (!others.empty()) why += "\n  Otherwise: " + comma_list(others);
  return {best->second, why, is_held_back};
}

std::string account_of_poor_links(const std::vector<Candidate>& machines) {
  std::string text;
  for (const Candidate& node : machines) {
    for (const auto& [index, link] : node.node_links) {
      const Candidate& other = machines[index];
      if (std::isinf(link.latency)) {
        text += fmt::format("\n  {} and {} cannot reach each other", other.id, node.id);
      } else if (link.bytes_per_second * kMuchSlower <
                 std::min(node.link.bytes_per_second, other.link.bytes_per_second)) {
        text += fmt::format("\n  The link between {} and {} carries only {} a second", other.id, node.id,
                            human_bytes(static_cast<uint64_t>(link.bytes_per_second)));
      }
    }
  }
  return text;
}

ArrangementChoice choose_by_split(const std::vector<Candidate>& machines, const Workload& work,
                                  const Demands& demands) {
  const LayerSplit& split = demands.split;
  if (split.kind == LayerSplit::Kind::speed) return choose_by_speed(machines, work, demands);
  const Arranger arranger(machines, work);
  Machines order;
  std::vector<int64_t> counts;
  if (split.kind == LayerSplit::Kind::memory) {
    std::vector<uint64_t> sizes;
    sizes.reserve(machines.size());
    for (const Candidate& machine : machines) sizes.push_back(machine.memory);
    order = arranger.everyone();
    counts = split_in_proportion(sizes, work.layers);
  }
  for (const auto& [id, count] : split.manual) {
    order.push_back(std::ranges::find(machines, id, &Candidate::id) - machines.begin());
    counts.push_back(count);
  }
  if (const int64_t sum = std::reduce(counts.begin(), counts.end()); sum != work.layers)
    fail_input("--layer-split gives out {} layers, but the model has {}", sum, work.layers);
  for (size_t place = 0; place < order.size(); ++place) {
    if (order[place] == machines.size() && counts[place] > 0) return choose_by_speed(machines, work, demands);
  }
  const Arrangement arrangement = arranger.stages_of(order, counts);
  return {arrangement, account_of(machines, work, arrangement, "--layer-split gives it no layers"),
          !arrangement.fits};
}

}  // namespace

std::set<std::pair<size_t, size_t>> links_between_nodes(const Arrangement& arrangement,
                                                        const Workload& work) {
  const std::vector<Part>& parts = arrangement.parts;
  std::set<std::pair<size_t, size_t>> links;
  for (size_t one = 0; one < parts.size(); ++one) {
    for (size_t other = one + 1; other < parts.size(); ++other) {
      const bool are_tied_ends = one == 0 && other + 1 == parts.size() && work.bytes_between_ends > 0;
      const auto [earlier, later] = std::minmax(parts[one].machine, parts[other].machine);
      if (earlier != 0 && (arrangement.has_replicas() || other == one + 1 || are_tied_ends))
        links.emplace(later, earlier);
    }
  }
  return links;
}

ArrangementChoice choose_arrangement(const std::vector<Candidate>& machines, const Workload& work,
                                     const Demands& demands) {
  ArrangementChoice choice = choose_by_split(machines, work, demands);
  choice.why += account_of_poor_links(machines);
  return choice;
}

}  // namespace shoal::plan
