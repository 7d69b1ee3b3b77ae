// Fitting a training job into its memory, in a recipe's terms.
#pragma once

#include "shoal/fit/facts.h"

namespace shoal {

// From the recipe alone, with every row of seq_len tokens, or else of a window's. Settles the precision.
plan::TrainingShape training_shape_of(Recipe& recipe, const PlannedModel& planned, const RankSource& ranks,
                                      Reporter& reporter);

plan::OpenChoices open_choices_of(const Recipe& recipe);

// "--micro-batch 2 --recompute light --offload off", or just those that `which` marks.
std::string choice_flags(const TrainerSettings& settings, plan::OpenChoices which = {});

// The changes that would fit a job which does not, the mildest first. Only those that the user can ask for
// change the result.
std::vector<Remedy> training_remedies(const Recipe& recipe, const plan::TrainingShape& job,
                                      const plan::Budget& budget);

// Makes the recipe's open choices, in it and in the job, and says what they are. Refuses as
// refuse_for_memory does.
plan::Fit fit_or_refuse(Recipe& recipe, plan::TrainingShape& job, const plan::Budget& budget,
                        Reporter& reporter);

}  // namespace shoal
