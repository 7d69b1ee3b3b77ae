// Plans that place a job as a cluster does.
#pragma once

#include "shoal/elastic/cluster.h"
#include "shoal/fit/machines.h"

namespace shoal {

// On the nodes that answer, or if `described` is given, on its hosts.
Json plan_on_cluster(const Recipe& recipe, const plan::JobShape& job,
                     const std::optional<Machines>& described, Reporter& reporter);

// For a plan that is not asked to be a cluster's, but whose hosts are like one's: a few, of one rank each,
// with their layers left open. Gives the job a cluster's layout if one fits, and then the keys that describe
// it.
Json lay_out_as_cluster(const Recipe& recipe, plan::JobShape& job, const Machines& described);

}  // namespace shoal
