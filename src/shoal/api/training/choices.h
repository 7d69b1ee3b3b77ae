// The settings that a recipe leaves to the job.
#pragma once

#include "shoal/api/ranks/rank_source.h"
#include "shoal/api/training/starting_weights.h"
#include "shoal/data/counts.h"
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
};

// The recipe's seq_len must be set. The scan must be counted unless the recipe has a number of steps.
TrainingPlan plan_training(Recipe recipe, Model& model, const StartingWeights& start, const DataScan& scan,
                           const RankSource& ranks, Reporter& reporter);

}  // namespace shoal
