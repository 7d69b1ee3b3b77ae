// Reading JSON whose shape is the user's to choose.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "shoal/base/json_fwd.h"

namespace shoal {

// The value of a key; null if it is absent or `object` is not an object.
const Json& member(const Json& object, std::string_view key);

// A string, or a number or truth value as written; "" if absent. Throws InputError for a list or an object.
std::string text_member(const Json& object, std::string_view key);

// A string is parsed as JSON, and a blank one is null. Throws InputError, starting with `where`.
Json parsed_if_text(const Json& value, std::string_view where);

// Of true, false, 1 and 0, also as text in any case, as a table has them. Nothing for any other value.
std::optional<bool> truth_of(const Json& value);

// Without ASCII white space at either end.
std::string_view without_blanks(std::string_view text);

}  // namespace shoal
