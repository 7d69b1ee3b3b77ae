// Which deployment a job runs on.
#pragma once

#include "shoal/base/reporter.h"
#include "shoal/recipe/recipe.h"
#include "shoal/runtime/deployment.h"

namespace shoal {

// The one that is `given`, such as a launcher's; or else the cluster that the recipe asks for; or else
// threads.
std::shared_ptr<Deployment> deploy(const Recipe& recipe, std::string_view command, Reporter& reporter,
                                   std::shared_ptr<Deployment> given);

}  // namespace shoal
