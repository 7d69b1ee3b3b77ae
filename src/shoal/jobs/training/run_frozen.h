// A run's teacher or reference, at its start and on a resume.
#pragma once

#include "shoal/jobs/training/run_inputs.h"
#include "shoal/loading/added_tokens.h"
#include "shoal/loading/frozen_model.h"

namespace shoal {

// Nothing if the objective has none. `now` and `start` are what the job has opened: the starting model,
// unless it resumes from a checkpoint, and then `resumed` is what the run began with. `recipe` is the one in
// `now`, and gets a named model pinned.
std::optional<FrozenModel> open_run_frozen(Recipe& recipe, const TokenLearning& now,
                                           const StartingWeights& start, const RunInputs* resumed,
                                           Reporter& reporter, const std::atomic<bool>& stop);

}  // namespace shoal
