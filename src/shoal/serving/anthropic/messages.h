// Anthropic's /v1/messages
#pragma once

#include "shoal/serving/job.h"
#include "shoal/serving/parameters.h"

namespace shoal::serving {

void read_message_request(Parameters& parameters, Job& job);

// /v1/messages/count_tokens
Json count_message_tokens(Parameters& parameters, const Job& job);

}  // namespace shoal::serving
