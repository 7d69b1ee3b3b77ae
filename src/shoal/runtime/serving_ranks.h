// A group that serves a model, and the crews that take its place.
#pragma once

#include "shoal/infer/mesh/mesh_runner.h"
#include "shoal/runtime/rank_group.h"

namespace shoal {

SchedulerOptions serving_options_of(const JobSetup& setup);
// The same, with one pool's share of the requests.
SchedulerOptions pool_options_of(const JobSetup& setup, const ModelConfig& config);

// What the set-up's recipe asks for. The leader settles cache_tokens before any follower sees it.
MeshCache mesh_cache_of(const JobSetup& setup, const ModelConfig& config);
// The same. Throws InputError if the context or the layout does not suit the model.
MeshCache checked_cache_of(const JobSetup& setup, Model& model);

struct ServingRanks {
  RunnerSource runners;
  SchedulerOptions options;  // that fit the first of them
};

// Returns once the first group has loaded. If a rank is lost the answers fail, and only threads are started
// again.
ServingRanks start_serving_ranks(JobSetup setup, const ModelConfig& config, const JobWeights& weights,
                                 const RankSource& source);

}  // namespace shoal
