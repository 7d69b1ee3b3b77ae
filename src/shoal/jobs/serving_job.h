// From a recipe to a scheduler whose steps run on the job's ranks. One process is the mesh of one rank.
#pragma once

#include "shoal/infer/scheduler.h"
#include "shoal/jobs/draft_model.h"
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

  // After the others. Throws InputError if it does not fit the model.
  void add_adapter(const Adapter& stored);

  // Fits and loads the ranks, which the scheduler then owns. It may outlive this object, but not the
  // reporter.
  Scheduler start(int64_t step_tokens = SchedulerOptions().step_tokens) const;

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
