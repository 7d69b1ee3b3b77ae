// A job's profile, for people.
#pragma once

#include <string>

#include "shoal/base/json_fwd.h"

namespace shoal {

// Of JobProfile::to_json; empty for null.
std::string profile_table(const Json& profile);

}  // namespace shoal
