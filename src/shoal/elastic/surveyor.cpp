#include "shoal/elastic/surveyor.h"

#include <algorithm>
#include <cmath>

#include "shoal/elastic/placing.h"
#include "shoal/loading/model_description.h"

namespace shoal::cluster {
namespace {

NodeStatus own_status(const Recipe& recipe) {
  NodeStatus status = NodeStatus::of_this_process(recipe.node_id, threads_of(recipe));
  status.device = recipe.device;
  return status;
}

std::pair<std::string, std::string> link_key(const Member& one, const Member& other) {
  return std::minmax(one.status.instance, other.status.instance);
}

}  // namespace

Surveyor::Surveyor(const Recipe& recipe, const NodeHistory& history, Reporter& reporter)
    : recipe_(recipe),
      history_(history),
      demands_(demands_of(recipe)),
      peers_(peers_of(recipe)),
      own_memory_(memory_gauge(recipe)),
      self_{own_status(recipe)},
      network_(find_cluster_secret(recipe.key_file, reporter)),
      roster_(network_, peers_, self_.status) {}

Attendance Surveyor::look(std::string news, const std::set<std::string>& in_use) {
  const auto time_self = [&] {
    if (self_.figures.empty()) self_.figures = measure_figures(recipe_, own_memory_());
  };
  roster_.set_news(std::move(news));
  Attendance attendance = roster_.look(in_use, time_self);
  time_self();
  load_.read_into(self_.status);
  if (in_use.empty()) self_.status.memory = own_memory_();
  std::erase_if(attendance.members, [&](const Member& member) {
    if (roster_.is_self(member) && recipe_.memory.empty()) self_.status.memory = member.status.memory;
    return roster_.is_self(member);
  });
  return attendance;
}

void Surveyor::forget_timings() {
  roster_.forget_timings();
  self_.figures.clear();
  forget_node_links();
}

// One that worked for us may not have heard yet that that is over.
bool Surveyor::is_busy(const NodeStatus& status) const {
  return status.duty && !(ever_enlisted_.contains(status.instance) && status.duty->leader == self_.status.id);
}

bool Surveyor::is_available(const Member& member, bool is_needed) const {
  return !is_busy(member.status) && !history_.is_resting(member.status.instance, is_needed);
}

ClusterPlan Surveyor::arrange(const Attendance& attendance, const plan::JobWays& ways, bool has_begun) {
  ClusterPlan plan = arrange_among(attendance, ways, has_begun, false);
  const auto is_spared = [&](const Member& member) {
    return is_available(member, true) && !is_available(member);
  };
  if (plan.fits || std::ranges::none_of(attendance.members, is_spared)) return plan;
  return arrange_among(attendance, ways, has_begun, true);
}

// Timing every link between nodes would take long, so only those that the best plan so far relies on are.
ClusterPlan Surveyor::arrange_among(const Attendance& attendance, const plan::JobWays& ways, bool has_begun,
                                    bool are_all_needed) {
  ClusterPlan plan{{}, {self_}};
  for (const Member& member : attendance.members) {
    const NodeStatus& status = member.status;
    if (is_available(member, are_all_needed)) {
      plan.machines.emplace_back(member).status.memory = history_.proven_memory(status);
    } else if (is_busy(status)) {
      plan.unavailable.push_back(
          fmt::format("{} is busy with a job of {}", status.id, status.duty.value().leader));
    } else if (std::string failure = history_.own_failure(status.instance); !failure.empty()) {
      plan.unavailable.push_back(std::move(failure));
    }
  }
  for (const Member& member : plan.machines) {
    const NodeStatus& status = member.status;
    plan::Candidate candidate{status.id, status.memory,    member.route.speed,
                              {},        rates_of(member), status.cores};
    for (size_t earlier = 1; earlier < plan.candidates.size(); ++earlier) {
      const auto known = node_links_.find(link_key(member, plan.machines[earlier]));
      if (known != node_links_.end()) candidate.node_links[earlier] = known->second;
    }
    plan.candidates.push_back(std::move(candidate));
  }
  for (const std::vector<plan::Workload> workloads = ways.workloads(plan.candidates);;) {
    static_cast<plan::ClusterPlacement&>(plan) = choose(plan, workloads, has_begun);
    plan.node_links.clear();
    std::vector<std::pair<size_t, size_t>> untimed;
    for (const plan::Arrangement& arrangement : plan.arrangements) {
      for (const auto& ends :
           plan.node_links.emplace_back(links_between_nodes(arrangement, workloads[plan.way]))) {
        if (!plan.candidates[ends.first].node_links.contains(ends.second)) untimed.push_back(ends);
      }
    }
    if (untimed.empty()) return plan;
    time_links(std::move(untimed), plan);
  }
}

// In rounds, in each of which a node has one partner at most. A link that is down is tried again for the next
// plan.
void Surveyor::time_links(std::vector<std::pair<size_t, size_t>> pairs, ClusterPlan& plan) {
  while (!pairs.empty()) {
    std::set<size_t> busy;
    std::vector<std::pair<size_t, size_t>> round;
    std::erase_if(pairs, [&](const auto& ends) {
      if (busy.contains(ends.first) || busy.contains(ends.second)) return false;
      busy.insert({ends.first, ends.second});
      round.push_back(ends);
      return true;
    });
    auto speeds = start_each(round, [&](const auto& ends) {
      return time_link_between(network_, plan.machines[ends.first], plan.machines[ends.second]);
    });
    for (size_t i = 0; i < round.size(); ++i) {
      const auto [later, earlier] = round[i];
      const LinkSpeed speed = plan.candidates[later].node_links[earlier] = speeds[i].get();
      if (std::isfinite(speed.latency))
        node_links_[link_key(plan.machines[later], plan.machines[earlier])] = speed;
    }
  }
}

plan::ClusterPlacement Surveyor::choose(const ClusterPlan& among, const std::vector<plan::Workload>& ways,
                                        bool has_begun) const {
  const std::vector<plan::Candidate>& candidates = among.candidates;
  const bool has_prefill_apart = !recipe_.prefill_nodes.empty() && missing_name(among.machines).empty();
  plan::ClusterPlacement plan = has_prefill_apart
                                    ? with_prefill_apart(candidates, ways, recipe_.prefill_nodes)
                                    : fastest_way(candidates, ways, demands_);
  if (recipe_.force && plan.arrangements.empty())
    plan = fastest_way(candidates, ways, {{plan::LayerSplit::Kind::memory}});
  plan.fits = plan.fits || recipe_.force;
  return plan.fits || !has_begun ? plan : fastest_way(candidates, ways, {});
}

std::string Surveyor::missing_name(const std::vector<Member>& machines) const {
  std::vector<std::string> names = recipe_.prefill_nodes;
  for (const auto& [name, layers] : demands_.split.manual) {
    if (layers > 0) names.push_back(name);
  }
  for (const Member& member : machines) std::erase(names, member.status.id);
  return names.empty() ? "" : names.front();
}

}  // namespace shoal::cluster
