// This process, as one of the ranks that torchrun, mpirun or srun started.
#pragma once

#include "shoal/comm/launch/process_links.h"
#include "shoal/runtime/rank_source.h"

namespace shoal {

class LaunchedRank {
 public:
  // Waits for all the others. `options` needs no time-outs: they are the recipe's.
  LaunchedRank(const LaunchEnvironment& launch, const Recipe& recipe, ProcessOptions options);

  ProcessLinks& links() const { return *links_; }

  // For rank 0, to give to its job.
  RankSource source() const;
  // "Ranks: 0-3 on a (10.0.0.1), 4-7 on b (10.0.0.2)"
  std::string roll() const;

  // For the others: as follow().
  void follow_leader() const;

 private:
  std::shared_ptr<ProcessLinks> links_;
  int threads_;
};

}  // namespace shoal
