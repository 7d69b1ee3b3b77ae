// The number that an answer ends with.
#pragma once

#include <string>
#include <string_view>

namespace shoal::score {

// The last number in the text, spelt so that equal values are equal texts; empty if there is none. A
// fraction, a number with an exponent and a time of day each count as one. One that is only an exponent, a
// root or half of a fraction, as in \frac{\pi}{2}, counts as none.
std::string last_number(std::string_view text);

}  // namespace shoal::score
