// Comparing names as people type them.
#pragma once

#include <string>
#include <string_view>

namespace shoal {

std::string ascii_lower(std::string_view text);

// Without white space, no-break spaces, zero-width spaces and byte-order marks at either end.
std::string_view strip_blanks(std::string_view text);

}  // namespace shoal
