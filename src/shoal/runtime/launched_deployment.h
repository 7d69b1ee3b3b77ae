// The ranks that torchrun, mpirun or srun started, of which this process is one.
#pragma once

#include "shoal/backends/xla/xla_backend.h"
#include "shoal/comm/launch/process_links.h"
#include "shoal/recipe/recipe.h"
#include "shoal/runtime/deployment.h"

namespace shoal {

class LaunchedDeployment final : public Deployment {
 public:
  // Waits for all the others. The time-outs of `options`, and its trust in the network, are the recipe's.
  LaunchedDeployment(const LaunchEnvironment& launch, const Recipe& recipe, ProcessOptions options);

  ProcessLinks& links() const { return *links_; }

  // For rank 0.
  RankSupply supply() const override;
  Recruits recruit(const JobSetup& setup, RankResources& leader) override;
  // "Ranks: 0-3 on a (10.0.0.1), 4-7 on b (10.0.0.2); over TLS"
  std::string roll() const;

  // For the others: as follow().
  void follow_leader() const;

 private:
  std::shared_ptr<ProcessLinks> links_;
  int threads_;
  std::optional<CardShare> cards_;  // with --device cuda
};

}  // namespace shoal
