// What scoring data takes.
#pragma once

#include "shoal/plan/fitting.h"

namespace shoal::plan {

// Of a forward pass over `tokens` tokens, with the job's model, adapter, precision and layout, all frozen.
Fit scoring_fit(const TrainingShape& job, int64_t tokens, const Budget& budget);

}  // namespace shoal::plan
