// What a node does when it is asked: timing itself, and a rank's part in a job.
#pragma once

#include "shoal/cluster/node.h"
#include "shoal/recipe/recipe.h"

namespace shoal::cluster {

// The arguments must outlive the result. Throws InputError for a setting or a device that cannot be used.
NodeOptions node_options(const Recipe& recipe, Reporter& reporter);

}  // namespace shoal::cluster
