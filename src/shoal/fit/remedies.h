// What to tell the user of a job that does not fit.
#pragma once

#include "shoal/plan/fitting.h"
#include "shoal/recipe/recipe.h"

namespace shoal {

// Flags that would make a job fit, and what it would then take at the least.
struct Remedy {
  std::string flags;
  uint64_t bytes = 0;
};

// The mildest first. Only those that the user can ask for change the result.
std::vector<Remedy> remedies_for(const Recipe& recipe, const plan::JobShape& job, plan::OpenChoices open,
                                 const plan::Budget& budget);

// "It would fit with ...", for the end of a refusal.
std::string remedies_text(const std::vector<Remedy>& remedies);

}  // namespace shoal
