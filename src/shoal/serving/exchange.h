// One job's life on the engine, from its submission to its response.
#pragma once

#include "shoal/serving/job.h"
#include "shoal/serving/metrics.h"
#include "shoal/serving/service.h"

namespace shoal::serving {

struct Timings {
  Latencies first_token;
  Latencies whole;
};

// Submits every answer or, if the engine refuses one, none. The listener gets the outcome either way.
void start_job(Engine& engine, Job job, Listener listener, const std::stop_token& cancel,
               std::shared_ptr<Timings> timings);

}  // namespace shoal::serving
