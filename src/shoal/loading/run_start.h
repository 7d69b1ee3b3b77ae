// What a run that trains every weight began with, against which its change is measured.
#pragma once

#include "shoal/loading/rounding.h"
#include "shoal/loading/starting_weights.h"

namespace shoal {

// Among a run's model files: which weights it began with, and which tokens' rows were started afresh.
constexpr std::string_view kRunStartFile = "start.json";

// Tells weights from others that they were trained into. Empty for those that stay on the Hub, which the
// recipe pins by their commit.
std::string start_digest(const StartingWeights& start);

// Writes that file, unless all weights start fresh.
void record_run_start(FileSystem& files, const Path& model_files, const StartingWeights& start);

// Opens the start again from the run's recipe. If it is gone or has changed, or is not here and `may_fetch`
// is false, the change is unknown.
Tune tune_of_run(const RunPaths& run, bool may_fetch, Reporter& reporter);

}  // namespace shoal
