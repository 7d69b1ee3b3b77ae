// The settings that a recipe leaves to the job.
#pragma once

#include "shoal/data/dataset.h"
#include "shoal/loading/model_description.h"
#include "shoal/loading/starting_weights.h"
#include "shoal/runtime/rank_source.h"
#include "shoal/train/schedule.h"
#include "shoal/train/trainer.h"

namespace shoal {

// A recipe with nothing left open.
struct TrainingPlan {
  Recipe recipe;
  int64_t steps = 0;
  int64_t eval_every = 0;
  bool is_data_counted = false;  // if not, no one has yet been told what is cut or dropped
  Schedule schedule;
  Layout layout;
  bool may_copy_state = true;  // to go on while it is saved
};

struct TrainingSubject {
  const ModelSource& source;
  const ModelDescription& description;
  Model& model;
  const StartingWeights& start;
  const Dataset& data;
  const DataScan& scan;
  bool has_saved_micro_batch = false;   // the recipe's is not the user's, and is kept only if it still fits
  std::optional<int64_t> steps_before;  // that the run was last asked for, if it has begun
};

int64_t eval_interval(const Recipe& recipe, int64_t steps);

// The recipe's seq_len must be set. The scan must be counted unless the recipe has a number of steps.
// Throws InputError if the job cannot fit in memory.
TrainingPlan plan_training(Recipe recipe, const TrainingSubject& subject, const RankSource& ranks,
                           Reporter& reporter);

// From the config alone, so that a model that cannot fit whatever the data is not downloaded first.
void refuse_hopeless_download(Recipe recipe, const RankSource& ranks);

}  // namespace shoal
