// What each setting needs in order to have an effect, and what becomes of a value that has none: one that was
// typed for the job is refused, and any other is named, since a recipe may serve several jobs.
#pragma once

#include <string_view>

#include "shoal/base/reporter.h"
#include "shoal/recipe/recipe.h"

namespace shoal {

// What is known of a job before anything is opened.
struct JobOutline {
  std::string_view command;  // as for setting_keys
  bool is_command_line = false;
  bool is_launched = false;
};

// What a training job learns from its model, its data and its machines.
struct TrainingFacts {
  bool has_experts = false;
  bool has_quantized_base = false;
  bool has_replicas = false;
  bool validates = false;
};

// Both throw InputError for a typed value that would have no effect, unless the run that is being resumed
// already has it. The second judges only what the first had to leave open.
void check_settings_used(const Recipe& recipe, const JobOutline& job, Reporter& reporter);
void check_settings_used(const Recipe& recipe, const TrainingFacts& facts, Reporter& reporter);

// The recipe as `job` acts on it, once check_settings_used has passed it. The reporter may be null.
Recipe recipe_for_job(Recipe recipe, const JobOutline& job, Reporter* reporter);

// Makes the keys of a JSON object, as apply_settings takes it, the only ones that count as typed.
void mark_typed(Recipe& recipe, std::string_view json);

// For a recipe that a run has filled in: what is open by default counts as the run's own choice.
void mark_chosen(Recipe& recipe);

}  // namespace shoal
