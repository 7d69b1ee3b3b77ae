#include "shoal/plan/arranger.h"

#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

namespace shoal::plan {
namespace {

int64_t pass_count_of(const Part& part) { return (part.examples + part.micro_batch - 1) / part.micro_batch; }

double passes_in(const Part& part) {
  return static_cast<double>(part.examples) / static_cast<double>(part.micro_batch);
}

MachineOrder order_of(const std::vector<Part>& parts) {
  MachineOrder order(parts.size());
  std::ranges::transform(parts, order.begin(), &Part::machine);
  return order;
}

}  // namespace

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

MachineOrder Arranger::everyone() const {
  MachineOrder all(machines_.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

Arrangement Arranger::stages_of(const MachineOrder& order, const std::vector<int64_t>& counts) const {
  MachineOrder used;
  std::vector<int64_t> layers;
  for (size_t place = 0; place < order.size(); ++place) {
    if (counts[place] == 0) continue;
    used.push_back(order[place]);
    layers.push_back(counts[place]);
  }
  std::optional<Arrangement> best;
  for (const int64_t micro_batch : work_.micro_batches) {
    Arrangement other = assess(parts_of(used, layers, micro_batch), 1);
    if (!best || handicapped(other) < handicapped(best)) best = std::move(other);
  }
  return best.value();
}

std::optional<Arrangement> Arranger::best_pipeline(int64_t count) const {
  return search(count, [this](const MachineOrder& chosen) {
    std::optional<Arrangement> best;
    for (const MachineOrder& order : stage_orders(chosen)) keep_better(best, split_over(order, 1));
    return best;
  });
}

std::optional<Arrangement> Arranger::best_replicas(int64_t count) const {
  if (!work_.bytes_between_replicas) return std::nullopt;
  return search(count, [this](const MachineOrder& chosen) { return split_over(chosen, std::ssize(chosen)); });
}

// All replicas have the same stages, so like machines take the same one. The largest take the two ends.
std::optional<Arrangement> Arranger::best_replicated_pipeline(int64_t stages, int64_t replicas) const {
  if (!work_.bytes_between_replicas || work_.needs_whole_replicas) return std::nullopt;
  const int64_t all = std::ssize(machines_);
  std::optional<Arrangement> best;
  for (const MachineOrder& ranked : rankings()) {
    for (int64_t wide = std::max<int64_t>(replicas, 2); wide <= (replicas > 0 ? replicas : all / 2); ++wide) {
      for (int64_t deep = std::max<int64_t>(stages, 2);
           deep <= (stages > 0 ? stages : all) && deep * wide <= all; ++deep) {
        MachineOrder order(ranked.begin(), ranked.begin() + deep * wide);
        std::ranges::stable_sort(order, std::greater(), [&](size_t one) { return machines_[one].memory; });
        if (deep > 2) std::ranges::rotate(order, order.begin() + wide);
        keep_better(best, split_over(order, wide));
      }
    }
  }
  return best;
}

// The fastest first; the same if a step's activations had to cross its link; and the largest first.
std::array<MachineOrder, 3> Arranger::rankings() const {
  std::vector<double> seconds;
  for (const size_t machine : everyone()) seconds.push_back(alone(machine).seconds);
  MachineOrder fastest = everyone();
  std::ranges::stable_sort(fastest, {}, [&](size_t one) { return seconds[one]; });
  MachineOrder nearest = fastest;
  const double bytes = 2 * work_.bytes_between_stages * static_cast<double>(work_.examples);
  std::ranges::stable_sort(nearest, {}, [&](size_t one) { return seconds[one] + sending(0, one, bytes); });
  MachineOrder largest = nearest;
  std::ranges::stable_sort(largest, std::greater(), [&](size_t one) { return machines_[one].memory; });
  return {fastest, nearest, largest};
}

// From the first few of a ranking, one machine is added or dropped for as long as that helps; if their number
// is fixed, exchanged.
std::optional<Arrangement> Arranger::search(int64_t count, const Arrange& arrange) const {
  std::optional<Arrangement> best;
  std::set<size_t> best_set;
  std::set<std::set<size_t>> tried;
  const auto attempt = [&](const std::set<size_t>& set) {
    if ((count > 0 && std::ssize(set) != count) || set.size() < 2 || !tried.insert(set).second) return false;
    std::optional<Arrangement> other = arrange(MachineOrder(set.begin(), set.end()));
    if (handicapped(other) >= handicapped(best)) return false;
    best = std::move(other);
    best_set = set;
    return true;
  };
  const std::array<MachineOrder, 3> ranked = rankings();
  for (const MachineOrder& ranking : ranked) {
    for (auto end = ranking.begin(); end++ != ranking.end();) attempt({ranking.begin(), end});
  }
  for (bool has_improved = best.has_value(); std::exchange(has_improved, false);) {
    for (const size_t machine : ranked.back()) {
      std::set<size_t> other = best_set;
      if (other.erase(machine) == 0) other.insert(machine);
      has_improved = attempt(other) || has_improved;
      for (const size_t leaving : count > 0 ? best_set : std::set<size_t>()) {
        std::set<size_t> exchanged = other;
        if (exchanged.erase(leaving) > 0) has_improved = attempt(exchanged) || has_improved;
      }
    }
  }
  return best;
}

std::vector<MachineOrder> Arranger::stage_orders(const MachineOrder& chosen) const {
  // The token table and the head may fit only on the largest machines.
  MachineOrder largest_at_ends = chosen;
  std::ranges::stable_sort(largest_at_ends, std::greater(),
                           [&](size_t one) { return machines_[one].memory; });
  std::ranges::rotate(largest_at_ends, largest_at_ends.begin() + 1);
  std::vector<MachineOrder> orders = {chosen, largest_at_ends};
  // Turned so that its slowest link lies between the last stage and the first, which need it least.
  const auto link_into = [&](size_t place) {
    return sending(chosen[(place + chosen.size() - 1) % chosen.size()], chosen[place],
                   work_.bytes_between_stages);
  };
  const size_t slowest = std::ranges::max(std::views::iota(size_t{0}, chosen.size()), {}, link_into);
  if (chosen.size() > 2 && link_into(slowest) > kMuchSlower * link_into(0)) {
    MachineOrder& turned = orders.emplace_back(chosen);
    std::ranges::rotate(turned, turned.begin() + static_cast<ptrdiff_t>(slowest));
  }
  return orders;
}

// A stage costs what it does on the slowest of its replicas, with an equal share of the examples.
std::optional<Arrangement> Arranger::split_over(const MachineOrder& order, int64_t replicas) const {
  if (replicas > work_.examples) return std::nullopt;
  const size_t stages = order.size() / replicas;
  std::optional<Arrangement> best;
  for (const int64_t micro_batch : work_.micro_batches) {
    const auto cost_of = [&](size_t stage, int64_t count) {
      const int64_t first = stage == 0 ? 0 : stage + 1 == stages ? work_.layers - count : 1;
      double slowest = 0;
      for (size_t place = stage * replicas; place < (stage + 1) * replicas; ++place) {
        const Part part = part_at(order, place, replicas, {first, count}, micro_batch);
        const PartCost cost = work_.cost(part);
        if (cost.peak_bytes > machines_[part.machine].memory) return double{INFINITY};
        slowest = std::max(slowest, cost.pass_seconds + handing_on(order, place, replicas, micro_batch) +
                                        cost.update_seconds / static_cast<double>(pass_count_of(part)));
      }
      return slowest;
    };
    const double further_passes = std::max(passes_in(part_at(order, 0, replicas, {}, micro_batch)) - 1, 0.0);
    const std::vector<int64_t> counts = stages == 1
                                            ? std::vector{work_.layers}
                                            : cheapest_split(stages, work_.layers, further_passes, cost_of);
    if (counts.empty()) continue;
    std::vector<Part> parts = parts_of(order, counts, micro_batch);
    if (replicas > 1) share_examples(parts, replicas);
    keep_better(best, assess(std::move(parts), replicas));
  }
  return best;
}

std::vector<Part> Arranger::parts_of(const MachineOrder& order, const std::vector<int64_t>& counts,
                                     int64_t micro_batch) const {
  const auto replicas = static_cast<int64_t>(order.size() / counts.size());
  std::vector<Part> parts;
  Range layers;
  for (const int64_t count : counts) {
    layers = {layers.end(), count};
    for (int64_t replica = 0; replica < replicas; ++replica)
      parts.push_back(part_at(order, parts.size(), replicas, layers, micro_batch));
  }
  return parts;
}

Part Arranger::part_at(const MachineOrder& order, size_t place, int64_t replicas, Range layers,
                       int64_t micro_batch) const {
  Part part{order[place], layers, (work_.examples + replicas - 1) / replicas, micro_batch, 1, replicas > 1};
  const auto stages_left = static_cast<int64_t>(order.size() / replicas - place / replicas);
  // A replica's share is by tokens, and may have any number of examples.
  if (work_.has_backward)
    part.in_flight = replicas > 1 ? stages_left : std::min(pass_count_of(part), stages_left);
  return part;
}

// Each further example goes to the replica that would be done with it first.
void Arranger::share_examples(std::vector<Part>& parts, int64_t replicas) const {
  const auto give = [&](size_t replica, int64_t examples) {
    for (size_t place = replica; place < parts.size(); place += replicas) parts[place].examples = examples;
  };
  const auto with_one_more = [&](size_t replica) {
    give(replica, parts[replica].examples + 1);
    const double seconds = replica_seconds(parts, replicas, replica);
    give(replica, parts[replica].examples - 1);
    return seconds;
  };
  std::vector<double> seconds;
  for (int64_t replica = 0; replica < replicas; ++replica) {
    give(replica, 1);
    seconds.push_back(with_one_more(replica));
  }
  for (int64_t given = replicas; given < work_.examples; ++given) {
    const size_t replica = std::ranges::min_element(seconds) - seconds.begin();
    give(replica, parts[replica].examples + 1);
    seconds[replica] = with_one_more(replica);
  }
}

Arrangement Arranger::assess(std::vector<Part> parts, int64_t replicas) const {
  Arrangement result{.parts = std::move(parts), .replicas = replicas, .fits = true};
  for (const Part& part : result.parts) {
    result.peak_bytes.push_back(work_.cost(part).peak_bytes);
    result.fits = result.fits && result.peak_bytes.back() <= machines_[part.machine].memory;
  }
  for (int64_t replica = 0; replica < replicas; ++replica)
    result.seconds = std::max(result.seconds, replica_seconds(result.parts, replicas, replica));
  double merging = 0;
  for (size_t place = 0; place < result.parts.size() && replicas > 1; place += replicas)
    merging = std::max(merging, merging_seconds(std::span(result.parts).subspan(place, replicas)));
  result.seconds += merging;
  result.fits = result.fits && std::isfinite(result.seconds);
  add_loading(result);
  return result;
}

// The nodes fetch together, so none has its weights before the leader's fastest link could carry them all.
void Arranger::add_loading(Arrangement& arrangement) const {
  double fastest = 1;
  for (const Part& part : arrangement.parts) {
    arrangement.fetched_bytes.push_back(part.machine == 0 ? 0 : work_.weight_bytes(part.layers));
    fastest = std::max(fastest, machines_[part.machine].link.bytes_per_second);
  }
  for (size_t place = 0; place < arrangement.parts.size(); ++place) {
    const double bytes = arrangement.fetched_bytes[place];
    double beside = 0;  // what all are sent while this one is, at equal rates
    for (const double other : arrangement.fetched_bytes) beside += std::min(other, bytes);
    const double own = sending(0, arrangement.parts[place].machine, bytes);
    arrangement.loading_seconds.push_back(std::max(own, beside / fastest));
    arrangement.fetching_seconds = std::max(arrangement.fetching_seconds, own / work_.steps);
  }
}

double Arranger::sending(size_t from, size_t to, double bytes) const {
  if (from == to) return 0;
  const auto [earlier, later] = std::minmax(from, to);
  const Candidate& node = machines_[later];
  if (earlier == 0) return node.link.seconds_for(bytes);
  const auto timed = node.node_links.find(earlier);
  return timed == node.node_links.end() ? 0 : timed->second.seconds_for(bytes);
}

double Arranger::handing_on(const MachineOrder& order, size_t place, int64_t replicas,
                            int64_t micro_batch) const {
  const double bytes = work_.bytes_between_stages * static_cast<double>(micro_batch);
  double seconds = 0;
  if (place + replicas < order.size()) seconds += sending(order[place], order[place + replicas], bytes);
  if (place >= replicas && work_.has_backward)
    seconds += sending(order[place], order[place - replicas], bytes);
  return seconds;
}

// After the first micro-batch has gone through every stage, the slowest sets the pace.
double Arranger::replica_seconds(const std::vector<Part>& parts, int64_t replicas, size_t replica) const {
  const MachineOrder order = order_of(parts);
  const double passes = passes_in(parts[replica]);
  double sum = 0;
  double slowest = 0;
  double slowest_update = 0;
  for (size_t place = replica; place < parts.size(); place += replicas) {
    const PartCost cost = work_.cost(parts[place]);
    const double seconds = cost.pass_seconds + handing_on(order, place, replicas, parts[place].micro_batch);
    sum += seconds;
    slowest = std::max(slowest, seconds);
    slowest_update = std::max(slowest_update, cost.update_seconds);
  }
  const size_t first = order[replica];
  const size_t last = order[order.size() - replicas + replica];
  const double tied = work_.bytes_between_ends > 0 ? sending(first, last, 2 * work_.bytes_between_ends) : 0;
  return sum * std::min(passes, 1.0) + slowest * std::max(passes - 1, 0.0) + slowest_update +
         sending(0, first, 0) + tied + sending(last, 0, 0);
}

// Each replica sends and receives all but its own share twice: to be summed, and as sums.
double Arranger::merging_seconds(std::span<const Part> stage) const {
  if (work_.bytes_between_replicas == 0) return 0;
  const auto count = static_cast<double>(stage.size());
  const double share = static_cast<double>(stage.front().layers.count) / static_cast<double>(work_.layers);
  const double bytes = share * work_.bytes_between_replicas.value_or(0) * 2 * (count - 1) / count;
  double seconds = 0;
  for (const Part& one : stage) {
    for (const Part& other : stage)
      seconds = std::max(seconds, 2 * sending(one.machine, other.machine, bytes));
  }
  return seconds;
}

}  // namespace shoal::plan
