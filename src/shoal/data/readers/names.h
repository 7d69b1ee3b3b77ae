// Comparing names as people type them.
#pragma once

#include <string>
#include <string_view>

namespace shoal {

// Without white space, no-break spaces, zero-width spaces and byte-order marks at either end.
std::string_view strip_blanks(std::string_view text);

// Stripped of blanks, with ASCII letters in lower case.
std::string fold_name(std::string_view name);

}  // namespace shoal
