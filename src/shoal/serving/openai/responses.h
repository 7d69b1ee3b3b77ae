// /v1/responses
#pragma once

#include "shoal/serving/job.h"
#include "shoal/serving/openai/response_store.h"
#include "shoal/serving/parameters.h"

namespace shoal::serving {

void read_response_request(Parameters& parameters, Job& job, const std::shared_ptr<ResponseStore>& store);

// /v1/responses/input_tokens
Json count_input_tokens(Parameters& parameters, Job& job, ResponseStore& store);

}  // namespace shoal::serving
