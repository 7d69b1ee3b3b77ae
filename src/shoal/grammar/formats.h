// The values of `format` that are enforced.
#pragma once

#include <string>
#include <string_view>

namespace shoal::grammar {

// A pattern for the usual texts of the format, all of which validators take. Null for a format that is only
// an annotation here.
const std::string* format_pattern(std::string_view name);

}  // namespace shoal::grammar
