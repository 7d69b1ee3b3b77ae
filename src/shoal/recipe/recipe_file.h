// Reads a recipe file, and those it extends, into layers of values.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shoal/base/json.h"
#include "shoal/recipe/settings.h"

namespace shoal {

constexpr int kRecipeFormatVersion = 1;

struct Assignment {
  const Setting* setting = nullptr;
  Json value;
  std::string where;       // "a.toml, line 3: lr" or "--lr"
  bool is_chosen = false;  // perhaps by the run that stored the file
};

// The values of one file, one hardware rule, --set, or the flags.
using RecipeLayer = std::vector<Assignment>;

struct HardwareRule {
  std::string pattern;
  std::string where;
  RecipeLayer layer;
};

struct RecipeFile {
  std::vector<RecipeLayer> layers;  // weakest first
  std::vector<HardwareRule> rules;  // in the order they are tried: a file's own before those it inherits
  std::string hardware;             // the name to use without --hardware
};

RecipeFile read_recipe_file(const Path& path);

// Any other small TOML file. `kind` says in errors what it should be.
Json read_toml_object(const Path& path, std::string_view kind);

// One TOML value, or nothing if the text is not one.
std::optional<Json> parse_toml_value(std::string_view text);

// As find_setting, but an unknown key is an InputError that starts with `where` and suggests a known one.
const Setting& known_setting(std::string_view key, std::string_view where);

}  // namespace shoal
