// The adapters that a server has beside its model: those of --adapter, and those that clients load.
#pragma once

#include "shoal/infer/engine.h"
#include "shoal/jobs/serving_job.h"
#include "shoal/serving/options.h"

namespace shoal {

// Of --adapter-dir, at one time.
constexpr int64_t kMostLoadedAdapters = 64;

// The job's own model, and then each --adapter, which it adds to the job.
std::vector<serving::ServedName> served_names(ServingJob& job, const Recipe& recipe, Reporter& reporter);

// Throws InputError unless the recipe's adapter_dir is a folder.
void check_adapter_dir(const Recipe& recipe);

// For the adapters in that folder, in up to `memory` bytes. The engine runs on `ranks`; it and the job must
// outlive every call.
std::shared_ptr<serving::AdapterLoader> adapter_loader(const ServingJob& job, const Recipe& recipe,
                                                       Engine& engine, std::shared_ptr<ServingRanks> ranks,
                                                       uint64_t memory);

}  // namespace shoal
