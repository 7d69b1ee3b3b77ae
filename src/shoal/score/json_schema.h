// Whether a value keeps a JSON Schema. The grammars of constrained decoding cannot say: they allow only one
// of the ways to write each value.
#pragma once

#include <functional>
#include <string>

#include "shoal/base/json_fwd.h"

namespace shoal::score {

// Of draft 2020-12, with draft 7's list of `items` too. `format` is only a note, as the standard has it.
// Throws InputError, starting with `where`, for a malformed schema, a $ref to another file, or a keyword that
// is not checked.
std::function<bool(const Json&)> schema_check(const Json& schema, const std::string& where);

}  // namespace shoal::score
