// What `shoal train` says at its end: whether the model got better, and what to do next.
#pragma once

#include "shoal/base/json_fwd.h"
#include "shoal/jobs/train.h"
#include "shoal/train/metrics.h"

namespace shoal {

Json training_json(const TrainResult& result, const RunPaths& run, const Metrics& metrics);
// Printable, as is the next.
std::string training_summary(const TrainResult& result, const RunPaths& run, const Metrics& metrics);

// Each prompt and its target, with the answers that were given to it under their titles.
std::string answers_text(const std::vector<std::pair<std::string, std::vector<SampleAnswer>>>& answers);

}  // namespace shoal
