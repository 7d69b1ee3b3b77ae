// What a recipe asks of a cluster's placement.
#pragma once

#include "shoal/plan/placement.h"
#include "shoal/recipe/recipe.h"

namespace shoal::cluster {

plan::Demands demands_of(const Recipe& recipe);
plan::JobWays ways_of(const Recipe& recipe, const plan::JobShape& job);

// Throws InputError if the recipe's mesh is not the placement's, although that fits.
void check_mesh_is_met(const Recipe& recipe, const plan::ClusterPlacement& placement, size_t machines);

// For a job that does not fit these machines: what to change.
std::string advice_for(const Recipe& recipe, const plan::JobShape& job,
                       const std::vector<plan::Candidate>& machines);

}  // namespace shoal::cluster
