// From a recipe to a scheduler whose steps run on the job's ranks. One process is the mesh of one rank.
#pragma once

#include "shoal/infer/scheduler.h"
#include "shoal/jobs/draft_model.h"
#include "shoal/jobs/serving_ranks.h"
#include "shoal/loading/model_description.h"
#include "shoal/recipe/recipe.h"
#include "shoal/runtime/deployment.h"
#include "shoal/runtime/job_setup.h"

namespace shoal {

// The recipe's model, frozen, with its adapter if it has one. No weight is read before start().
class ServingJob {
 public:
  ServingJob(const Recipe& recipe, Reporter& reporter, const std::shared_ptr<Deployment>& deployment = {});

  const ModelSource& source() const { return source_; }
  const ModelConfig& config() const { return description_.config; }
  // Throws InputError if the model has no tokenizer.
  const TextCodec& codec() const;
  const NamedTensors& weights() const { return weights_; }

  int64_t adapters() const { return std::ssize(setup_.adapters); }

  // With the model's names. Throws InputError if it does not fit the model.
  Adapter fitted_adapter(const Adapter& stored) const;
  // The same, and serves it after the others.
  void add_adapter(const Adapter& stored);

  // Fits and loads the ranks, which the scheduler then owns. It may outlive this object, but not the
  // reporter.
  Scheduler start(int64_t step_tokens = SchedulerOptions().step_tokens) const;
  // The same in two parts. With `has_clients`, memory is left for them.
  std::shared_ptr<ServingRanks> start_ranks(bool has_clients) const;
  Scheduler scheduler_on(const std::shared_ptr<ServingRanks>& ranks, const SchedulerOptions& options,
                         int64_t most_adapters) const;

 private:
  std::shared_ptr<Deployment> deployment_;
  ModelSource source_;
  ModelDescription description_;
  Model model_;  // without values
  NamedTensors weights_;
  JobSetup setup_;
  std::optional<DraftModel> draft_;
};

}  // namespace shoal
