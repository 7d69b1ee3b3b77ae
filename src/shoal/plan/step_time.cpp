#include "shoal/plan/step_time.h"

#include <algorithm>

namespace shoal::plan {

RankStep rank_step(const StepWork& work, int64_t stage, const Machine& machine, const LinkOf& link_of) {
  const Totals shortest = totals_of(work.last_pass_only, machine, link_of);
  const Totals pass = totals_of(work.one_more_pass, machine, link_of).plus(shortest, -1);
  Totals whole = shortest.plus(pass, static_cast<double>(work.passes - 1));
  for (const auto& [part, times] : work.rollouts)
    whole = whole.plus(totals_of(part, machine, link_of), times);
  return {stage, whole, pass.seconds};
}

// The slowest stage is kept busy, except while the first pass is on its way through the others and back.
StepTime step_time(const std::vector<RankStep>& ranks) {
  std::map<int64_t, const RankStep*> slowest;
  for (const RankStep& rank : ranks) {
    const RankStep*& known = slowest[rank.stage];
    if (known == nullptr || rank.whole.seconds > known->whole.seconds) known = &rank;
  }
  double one_pass = 0;
  double busy = 0;
  double longest_rest = 0;
  for (const auto& [stage, rank] : slowest) {
    one_pass += rank->pass_seconds;
    busy += rank->whole.seconds;
    longest_rest = std::max(longest_rest, rank->whole.seconds - rank->pass_seconds);
  }
  const double seconds = one_pass + longest_rest;
  return {seconds, slowest.size() == 1 ? 0 : 1 - busy / static_cast<double>(slowest.size()) / seconds};
}

RankKinds kinds_on(const JobShape& job, const Topology& topology) {
  return kinds_of_ranks(job, [&](int rank) { return &topology.hosts_of(rank) - topology.hosts.data(); });
}

std::vector<RankStep> rank_steps(const JobShape& job, const RankKinds& kinds, const Topology& topology) {
  std::vector<RankStep> steps;
  for (const std::vector<int>& kind : kinds) {
    const int rank = kind.front();
    steps.push_back(rank_step(training_work(job, rank), job.layout.mesh.index_along({"pipeline"}, rank),
                              topology.hosts_of(rank).machine,
                              [&](const Work& work) { return topology.link_of(work); }));
  }
  return steps;
}

}  // namespace shoal::plan
