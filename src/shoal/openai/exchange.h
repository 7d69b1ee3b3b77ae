// One job's life on the engine, from its submission to its response.
#pragma once

#include "shoal/openai/job.h"
#include "shoal/openai/metrics.h"

namespace shoal::openai {

struct Timings {
  Latencies first_token;
  Latencies whole;
};

// Submits every choice or, if the engine refuses one, none. The listener gets the outcome either way.
void start_job(Engine& engine, Job job, Listener listener, const std::stop_token& cancel,
               std::shared_ptr<Timings> timings);

}  // namespace shoal::openai
