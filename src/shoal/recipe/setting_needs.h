// What becomes of a setting that lacks what it needs. If it would only have no effect, a value that was typed
// for the job is refused, and any other is named, since a recipe may serve several jobs.
#pragma once

#include <string_view>

#include "shoal/base/reporter.h"
#include "shoal/recipe/needs_table.h"

namespace shoal {

// Throws InputError for a value that the job cannot act on, wherever it was given.
void refuse_conflicts(const Recipe& recipe, const JobOutline& job, const TrainingFacts* facts = nullptr);

// Both throw InputError for a typed value that would have no effect, unless the run that is being resumed
// already has it. They refuse conflicts too. The second judges only what the first had to leave open.
void check_settings_used(const Recipe& recipe, const JobOutline& job, Reporter& reporter);
void check_settings_used(const Recipe& recipe, const TrainingFacts& facts, Reporter& reporter);

// The recipe as `job` acts on it, once check_settings_used has passed it. The reporter may be null.
Recipe recipe_for_job(Recipe recipe, const JobOutline& job, Reporter* reporter);

// Makes the keys of a JSON object, as apply_settings takes it, the only ones that count as typed.
void mark_typed(Recipe& recipe, std::string_view json);

// For a recipe that a run has filled in: what is open by default counts as the run's own choice.
void mark_chosen(Recipe& recipe);

}  // namespace shoal
