// A plan for the cluster that is there now.
#pragma once

#include "shoal/elastic/cluster.h"

namespace shoal {

// The keys are listed in docs/cluster.md.
Json plan_on_cluster(const Recipe& recipe, const plan::JobShape& job, Reporter& reporter);

}  // namespace shoal
