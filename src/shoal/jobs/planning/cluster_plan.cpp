#include "shoal/jobs/planning/cluster_plan.h"

#include "shoal/base/json.h"
#include "shoal/elastic/placing.h"

namespace shoal {
namespace {

constexpr int64_t kMostPlacedHosts = 64;

bool is_like_a_cluster(const plan::Topology& topology) {
  return topology.ranks() == topology.host_count() && topology.ranks() <= kMostPlacedHosts;
}

// The first host leads.
cluster::ClusterPlan place_on_hosts(const Recipe& recipe, const plan::JobWays& ways,
                                    const Machines& described) {
  const plan::Topology& topology = described.topology;
  const auto link_between = [&](int one, int other) {
    const plan::Link& near = topology.hosts_of(one).across;
    const plan::Link& far = topology.hosts_of(other).across;
    return LinkSpeed{std::max(near.latency, far.latency), std::min(near.rate, far.rate)};
  };
  cluster::ClusterPlan plan;
  for (int host = 0; host < topology.ranks(); ++host) {
    plan::Candidate candidate{fmt::format("host-{}", host + 1),
                              described.budget.of(host),
                              host == 0 ? LinkSpeed() : link_between(0, host),
                              {},
                              topology.hosts_of(host).machine,
                              described.threads};
    for (int earlier = 1; earlier < host; ++earlier)
      candidate.node_links[earlier] = link_between(earlier, host);
    plan.candidates.push_back(std::move(candidate));
  }
  std::vector<std::string> names = recipe.prefill_nodes;
  const plan::Demands demands = cluster::demands_of(recipe);
  for (const auto& [name, layers] : demands.split.manual) names.push_back(name);
  for (const std::string& name : names) {
    if (std::ranges::count(plan.candidates, name, &plan::Candidate::id) == 0)
      fail_input("no machine is called {}; the topology's are host-1 to host-{}", name, topology.ranks());
  }
  const std::vector<plan::Workload> workloads = ways.workloads(plan.candidates);
  static_cast<plan::ClusterPlacement&>(plan) =
      recipe.prefill_nodes.empty() ? fastest_way(plan.candidates, workloads, demands)
                                   : with_prefill_apart(plan.candidates, workloads, recipe.prefill_nodes);
  return plan;
}

Json nodes_json(const cluster::ClusterPlan& plan) {
  Json nodes = Json::array();
  for (const plan::Arrangement& arrangement : plan.arrangements) {
    for (size_t place = 0; place < arrangement.parts.size(); ++place) {
      const plan::Part& part = arrangement.parts[place];
      Json node = plan.machines.empty() ? Json{{"id", plan.candidates[part.machine].id}}
                                        : describe_member(plan.machines[part.machine]);
      node.update({{"layers", Json::array({part.layers.first, part.layers.end() - 1})},
                   {"peak_bytes", arrangement.peak_bytes[place]},
                   {"disk_bytes", std::llround(arrangement.fetched_bytes[place])},
                   {"loading_seconds", arrangement.loading_seconds[place]}});
      if (part.has_replicas) node["examples"] = part.examples;
      nodes.push_back(node);
    }
  }
  return nodes;
}

}  // namespace

Json plan_on_cluster(const Recipe& recipe, const plan::JobShape& job,
                     const std::optional<Machines>& described, Reporter& reporter) {
  if (described && !is_like_a_cluster(described->topology))
    fail_input("with --cluster, a topology has up to {} hosts, each of one rank", kMostPlacedHosts);
  const plan::JobWays ways = cluster::ways_of(recipe, job);
  const cluster::ClusterPlan plan = described ? place_on_hosts(recipe, ways, *described)
                                              : cluster::Cluster(recipe, "plan", reporter).first_plan(ways);
  cluster::check_mesh_is_met(recipe, plan, plan.candidates.size());
  const Json nodes = nodes_json(plan);
  const bool is_placed = !plan.arrangements.empty();
  uint64_t peak = is_placed ? 0 : plan.bytes_alone;
  for (const Json& node : nodes) peak = std::max(peak, node["peak_bytes"].get<uint64_t>());
  return {{"peak_bytes", peak},
          {"fits", plan.fits},
          {"tokens_per_second",
           is_placed ? static_cast<double>(ways.step_tokens(plan)) / plan.arrangements.front().seconds : 0},
          {"ranks", nodes.size()},
          {"mesh", is_placed ? Json(plan::layout_of(plan.arrangements.front()).mesh.to_string()) : Json()},
          {"nodes", nodes},
          {"placement",
           is_placed ? plan.why : plan.why + ". " + cluster::advice_for(recipe, job, plan.candidates)}};
}

Json lay_out_as_cluster(const Recipe& recipe, plan::JobShape& job, const Machines& described) {
  const Mesh& asked = job.layout.mesh;
  const bool is_open = recipe.mesh.empty() || (asked.size_along({"pipeline"}) > 1 &&
                                               asked.size_along({"pipeline", "data"}) == asked.size());
  if (!is_open || !is_like_a_cluster(described.topology) || described.topology.ranks() == 1 ||
      !recipe.host_mesh.empty() || !recipe.stage_layers.empty() || !recipe.shard.empty())
    return Json::object();
  const cluster::ClusterPlan plan = place_on_hosts(recipe, cluster::ways_of(recipe, job), described);
  if (!plan.fits || !cluster::demands_of(recipe).are_met_by(plan.arrangements.front())) return Json::object();
  Layout layout = plan::layout_of(plan.arrangements.front());
  std::vector<int> hosts;
  for (const plan::Part& part : plan.arrangements.front().parts)
    hosts.push_back(static_cast<int>(part.machine));
  layout.mesh = Mesh(layout.mesh.sizes(), layout.mesh.names(), hosts);
  layout.schedule = job.layout.schedule;
  job.layout = settled_layout(layout, job.model.config);
  return {{"nodes", nodes_json(plan)}, {"placement", plan.why}};
}

}  // namespace shoal
