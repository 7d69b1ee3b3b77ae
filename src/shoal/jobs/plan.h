// What a job will take, before it starts. No weight is fetched or read.
#pragma once

#include "shoal/base/json_fwd.h"
#include "shoal/base/reporter.h"
#include "shoal/fit/plan_options.h"
#include "shoal/recipe/recipe.h"

namespace shoal {

// The keys are listed in docs/memory.md. A job that does not fit is not an error.
Json plan_train(Recipe recipe, const PlanOptions& options, Reporter& reporter);
Json plan_serve(Recipe recipe, const PlanOptions& options, Reporter& reporter);

}  // namespace shoal
