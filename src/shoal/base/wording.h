// Pieces of messages to the user.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

// "; did you mean 'x'?" for the known name nearest to a mistyped one, or "" when none is near.
std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known);

// "a, b, c"
std::string comma_list(const std::vector<std::string>& items);

// "269 MB", in powers of 1000.
std::string human_bytes(uint64_t bytes);

}  // namespace shoal
