// Finds the keys of a recipe's config that would change nothing, such as a misspelt one.
#pragma once

#include "shoal/base/reporter.h"
#include "shoal/recipe/settings.h"

namespace shoal {

// Adds the setting's key to those that were typed, and for the config each of its own, as "config.KEY".
void note_typed(const Setting& setting, const Json& value, SettingOrigins& origins);

// A key counts if the model's family reads it, `config_file` has it, or transformers takes it for any model.
// Throws InputError for any other that was typed, and names the rest. The file's path may be empty.
void check_config_keys(const Recipe& recipe, const Path& config_file, Reporter& reporter);

}  // namespace shoal
