// A recipe's data sets on the Hub: fetching them, and holding a run to their commits.
#pragma once

#include <atomic>

#include "shoal/base/reporter.h"
#include "shoal/recipe/recipe.h"

namespace shoal {

// Downloads the splits that training reads, or evaluation, and writes each commit into its address. For
// training it settles `download`, and of shards fetches only the first. Comes before settle_objective, which
// reads rows in silence.
void fetch_hub_data(Recipe& recipe, Reporter& reporter, bool evaluates = false,
                    const std::atomic<bool>* stop = nullptr);

// Gives each address that names no commit the one that the run began with.
void keep_hub_commits(const Recipe& saved, Recipe& resumed, Reporter& reporter);

}  // namespace shoal
