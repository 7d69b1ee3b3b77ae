// The `configs` of a data set's card, from its YAML.
#pragma once

#include <optional>
#include <string_view>

#include "shoal/base/json.h"

namespace shoal {

// The YAML between the two lines of "---" that open a README, or "".
std::string_view front_matter(std::string_view readme);

// The value of the top-level key `configs`, or null without one. Every scalar but null is a string.
// It reads what cards are written in: nested lists and maps, with values that each take one line. It gives
// nothing for the rest of YAML, such as anchors, tags and block scalars, and never guesses.
std::optional<Json> configs_in_yaml(std::string_view yaml);

}  // namespace shoal
