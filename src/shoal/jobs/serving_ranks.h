// The ranks that serve a model, and those that take their place.
#pragma once

#include "shoal/infer/step_runner.h"
#include "shoal/plan/job_shape.h"
#include "shoal/runtime/rank_group.h"

namespace shoal {

// Once a scheduler has it, only that scheduler's thread may use it.
class ServingRanks {
 public:
  // Fits and loads them. `weights` has the adapters' too.
  ServingRanks(std::shared_ptr<Deployment> deployment, JobSetup setup, plan::JobShape job,
               NamedTensors weights);

  const SchedulerOptions& options() const { return options_; }
  // As Fitted's.
  std::optional<uint64_t> spare_bytes() const { return spare_bytes_; }

  // The two halves of a RunnerSource.
  std::unique_ptr<StepRunner> runner(const RankLost* lost);
  bool are_outdated() const { return deployment_->has_lost() || deployment_->has_better(); }

  // Puts an adapter in that place, or with an empty one frees the place. No request may be using what was
  // there.
  void set_adapter(size_t index, const Adapter& adapter);

 private:
  std::unique_ptr<StepRunner> start();

  std::shared_ptr<Deployment> deployment_;
  JobSetup setup_;  // with its choices open
  plan::JobShape job_;
  NamedTensors weights_;
  std::map<size_t, NamedTensors> added_;  // by set_adapter
  SchedulerOptions options_;
  std::optional<uint64_t> spare_bytes_;
  bool has_given_up_ = false;
  std::vector<std::weak_ptr<RankGroup>> groups_;  // the runner owns them
  std::unique_ptr<StepRunner> first_;
};

}  // namespace shoal
