// Dates as people write them in English.
#pragma once

#include <string_view>

namespace shoal::score {

// "4/2/24", "2024-04-02" and "Tuesday, the 2nd of April 2024" are one date. Of two numbers the month is
// first, unless it cannot be. A part that one text leaves out, the other must leave out too. Times of day are
// compared only if both have one, and their zones are not. False if either text is no date.
bool same_date(std::string_view one, std::string_view other);

}  // namespace shoal::score
