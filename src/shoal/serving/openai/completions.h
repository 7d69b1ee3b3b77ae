// /v1/completions
#pragma once

#include "shoal/serving/job.h"
#include "shoal/serving/parameters.h"

namespace shoal::serving {

void read_completion(Parameters& parameters, Job& job);

}  // namespace shoal::serving
