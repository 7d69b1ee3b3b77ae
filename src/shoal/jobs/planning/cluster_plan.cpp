#include "shoal/jobs/planning/cluster_plan.h"

#include "shoal/base/json.h"

namespace shoal {

Json plan_on_cluster(const Recipe& recipe, const plan::JobShape& job, Reporter& reporter) {
  cluster::Cluster cluster(recipe, "plan", reporter);
  const plan::JobWays ways = cluster.ways_of(job);
  const cluster::ClusterPlan plan = cluster.first_plan(ways);
  Json machines = Json::array();
  uint64_t peak = 0;
  for (const plan::Arrangement& arrangement : plan.arrangements) {
    for (size_t place = 0; place < arrangement.parts.size(); ++place) {
      const plan::Part& part = arrangement.parts[place];
      Json machine = describe_member(plan.machines[part.machine]);
      machine["layers"] = Json::array({part.layers.first, part.layers.end() - 1});
      machine["peak_bytes"] = arrangement.peak_bytes[place];
      if (part.has_replicas) machine["examples"] = part.examples;
      machines.push_back(machine);
      peak = std::max(peak, arrangement.peak_bytes[place]);
    }
  }
  const bool is_placed = !plan.arrangements.empty();
  return {{"peak_bytes", is_placed ? peak : plan.bytes_alone},
          {"fits", plan.fits},
          {"tokens_per_second",
           is_placed ? static_cast<double>(ways.step_tokens(plan)) / plan.arrangements.front().seconds : 0},
          {"ranks", machines.size()},
          {"mesh", is_placed ? Json(plan::layout_of(plan.arrangements.front()).mesh.to_string()) : Json()},
          {"nodes", machines},
          {"placement", plan.why}};
}

}  // namespace shoal
