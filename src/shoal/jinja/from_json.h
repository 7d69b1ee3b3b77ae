// JSON as template values.
#pragma once

#include "shoal/base/json_fwd.h"
#include "shoal/jinja/value.h"

namespace shoal::jinja {

// Whether strings, keys included, are marked as coming from outside the template.
enum class Origin : uint8_t { own, foreign };

// `source` numbers the foreign strings.
Value from_json(const Json& json, Origin origin, int source = 0);

// The text's value if it is JSON, and otherwise the text itself.
Value from_json_or_string(std::string_view text, Origin origin);

}  // namespace shoal::jinja
