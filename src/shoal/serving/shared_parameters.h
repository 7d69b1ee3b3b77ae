// The parameters that every protocol takes, if only as an extension.
#pragma once

#include "shoal/serving/job.h"
#include "shoal/serving/parameters.h"

namespace shoal::serving {

// The sampling, `stream`, `cache_salt` and what ends an answer, into the job and into the request that its
// answers start from. `stop` is the protocol's name for stop strings.
Request read_shared_parameters(Parameters& parameters, Job& job, const std::string& stop = "stop");

// Sets the request's max_tokens from the parameter `name`, if that is given. -1 is all that the context
// allows.
void read_max_tokens(Parameters& parameters, const std::string& name, int64_t least, Request& request);

// A list of ids below `vocabulary`.
std::vector<int32_t> read_token_ids(const Parameters& parameters, const std::string& name, const Json& list,
                                    int64_t vocabulary);

}  // namespace shoal::serving
