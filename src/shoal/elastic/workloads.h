// Jobs as the planner's cost model sees them, for any part of the layers on any machine.
#pragma once

#include "shoal/elastic/cluster.h"
#include "shoal/plan/serving.h"
#include "shoal/plan/training.h"

namespace shoal::cluster {

// The ways recompute and offload more and more, as far as `asked` leaves that open.
class TrainingWays {
 public:
  TrainingWays(const Recipe& asked, const plan::TrainingShape& job);

  std::vector<plan::Workload> operator()(const std::vector<Member>& machines) const;
  // Gives the job the plan's layout and settings.
  void apply(const ClusterPlan& plan, plan::TrainingShape& job) const;

 private:
  class Costs;

  plan::Workload outline_;
  std::vector<std::shared_ptr<Costs>> ways_;
};

// Forward passes, whose ways have a smaller and smaller cache unless the job's is fixed.
class ForwardWays {
 public:
  enum class Aim : uint8_t { one_stream, full_batch, scoring };

  ForwardWays(const plan::ServingShape& job, Aim aim, bool allows_replicas);

  std::vector<plan::Workload> operator()(const std::vector<Member>& machines) const;
  // The way's cache, grown into the memory that every machine has to spare.
  int64_t cache_tokens(const ClusterPlan& plan) const;
  // Of a step of the workloads.
  int64_t step_tokens(const ClusterPlan& plan) const;

 private:
  class Costs;

  plan::ServingShape job_;
  plan::Workload outline_;
  std::vector<std::shared_ptr<Costs>> ways_;
};

}  // namespace shoal::cluster
