// The length, schedule and other settings that a recipe leaves to a training run, but for those of memory.
#pragma once

#include "shoal/data/counts.h"
#include "shoal/loading/starting_weights.h"
#include "shoal/recipe/recipe.h"
#include "shoal/train/schedule.h"

namespace shoal {

struct TrainingPlan {
  Recipe recipe;
  int64_t steps = 0;
  int64_t eval_every = 0;
  bool is_data_counted = false;  // if not, no one has yet been told what is cut or dropped
  Schedule schedule;
  bool may_copy_state = true;  // to go on while it is saved
};

int64_t eval_interval(const Recipe& recipe, int64_t steps);

// The scan must be counted unless the recipe has a number of steps. `steps_before` are those that the run was
// last asked for, if it has begun.
TrainingPlan plan_training(Recipe recipe, const ModelConfig& config, const StartingWeights& start,
                           const DataScan& scan, std::optional<int64_t> steps_before, Reporter& reporter);

}  // namespace shoal
