// Opening the second model of a job: the reference of DPO or GRPO, a teacher, or a draft.
#pragma once

#include "shoal/loading/model_description.h"
#include "shoal/loading/starting_weights.h"
#include "shoal/parallel/frozen_shard.h"

namespace shoal {

struct FrozenModel {
  Recipe recipe;  // that names it as the model
  ModelSource source;
  ModelDescription description;
  FrozenOutline outline;
  JobWeights weights;
  std::string digest;  // of its weights; empty if they are only the adapter's base, or stay on the Hub
  std::shared_ptr<const Model> model;  // which the weights may refer to
};

// Of a recipe whose objective is settled.
bool needs_frozen_model(const Recipe& recipe);

// The recipe's teacher or reference, if it names one, which the recipe then pins. It gets the vocabulary of
// the job's `own` model, and a reference is rounded as that is, so that the two start alike if they are.
// Throws InputError unless the two have the same tokens. Below HubFiles::outline it has no weights.
std::optional<FrozenModel> open_named_frozen(Recipe& recipe, const ModelDescription& own,
                                             std::optional<DType> own_quantized, HubFiles wanted,
                                             Reporter& reporter, const std::atomic<bool>* stop = nullptr);

// The same for the model of a recipe of its own, which the user named with `flag`.
FrozenModel open_second_model(std::string_view flag, Recipe recipe, const ModelDescription& own,
                              HubFiles wanted, Reporter& reporter, const std::atomic<bool>* stop = nullptr);

// The model that a run begins with. Under LoRA it shares the base, and has an adapter only if the run's own
// changes something from the start.
FrozenModel frozen_start(const Recipe& recipe, const ModelSource& source, const ModelDescription& description,
                         const StartingWeights& start);

}  // namespace shoal
