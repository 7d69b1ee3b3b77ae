// An example in about three bytes a token rather than twelve, for the shuffle buffer.
#pragma once

#include <string>
#include <string_view>

#include "shoal/data/example.h"

namespace shoal {

std::string compact_example(const Example& example);

// `bytes` must come from compact_example().
Example expand_example(std::string_view bytes);

}  // namespace shoal
