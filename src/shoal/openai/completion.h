// /v1/completions
#pragma once

#include "shoal/openai/job.h"

namespace shoal::openai {

Job read_completion(Parameters& parameters, const Served& served);

}  // namespace shoal::openai
