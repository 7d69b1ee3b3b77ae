// How long a training step takes, from what its ranks have to do and what they do it on.
#pragma once

#include "shoal/plan/topology.h"
#include "shoal/plan/training.h"

namespace shoal::plan {

// Of one rank that never has to wait for another.
struct RankStep {
  int64_t stage = 0;
  Totals whole;
  double pass_seconds = 0;  // forward and backward
};

RankStep rank_step(const StepWork& work, int64_t stage, const Machine& machine, const LinkOf& link_of = {});

struct StepTime {
  double seconds = 0;
  double idle_share = 0;  // of the stages' time, spent waiting for one another
};

// There must be a rank of each stage.
StepTime step_time(const std::vector<RankStep>& ranks);

// Ranks on unlike hosts are of different kinds.
RankKinds kinds_on(const JobShape& job, const Topology& topology);

// For each kind.
std::vector<RankStep> rank_steps(const JobShape& job, const RankKinds& kinds, const Topology& topology);

}  // namespace shoal::plan
