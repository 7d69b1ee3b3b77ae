// A plan for XLA's devices, whose figures are the compiler's own.
#pragma once

#include "shoal/base/json_fwd.h"
#include "shoal/base/reporter.h"
#include "shoal/fit/plan_options.h"
#include "shoal/plan/training.h"
#include "shoal/recipe/recipe.h"

namespace shoal {

// The keys are listed in docs/accelerators.md. The recipe's precision must be settled.
Json plan_on_devices(const Recipe& recipe, const std::string& config_json, const plan::TrainingShape& job,
                     const PlanOptions& options, Reporter& reporter);

}  // namespace shoal
