// Fitting a served model and its cache into memory, in a recipe's terms.
#pragma once

#include "shoal/fit/facts.h"
#include "shoal/plan/serving.h"

namespace shoal {

// Its cache_tokens is 0 unless the recipe has it. Throws InputError if the mesh or the context does not suit
// the model.
plan::ServingShape serving_shape_of(const Recipe& recipe, const ModelSource& source,
                                    const ModelDescription& description, const RankSource& ranks);

struct ServingFit {
  int64_t cache_tokens = 0;  // of each pool
  plan::ServingCost cost;
};

// An open cache gets enough for a full batch of whole contexts, or else what the budget leaves: all of that
// under --memory, and otherwise half. It is never smaller than is of use, whether that fits or not.
ServingFit fit_serving(const Recipe& recipe, plan::ServingShape job, const plan::Budget& budget);

std::vector<Remedy> serving_remedies(const Recipe& recipe, const plan::ServingShape& job,
                                     const plan::Budget& budget);

// Chooses the cache's size and says so, unless the ranks are not this machine's to plan for. Refuses as
// refuse_for_memory does.
std::optional<int64_t> fitted_cache_tokens(const Recipe& recipe, const ModelSource& source,
                                           const ModelDescription& description, const RankSource& ranks,
                                           Reporter& reporter);

}  // namespace shoal
