// Patterns for the dotted paths of modules and parameters.
#pragma once

#include <string_view>

namespace shoal {

// Whether the pattern matches the path, or an ending of it that starts after a dot. `*` stands for any text,
// dots too, and a component such as 0-11 for any number in that range.
bool matches_path(std::string_view pattern, std::string_view path);

}  // namespace shoal
