// The JSON type by name only. Headers include this; source files that look inside include json.h.
#pragma once

#include <nlohmann/json_fwd.hpp>

namespace shoal {

// Objects keep their keys in the order written, which chat templates depend on.
using Json = nlohmann::ordered_json;

}  // namespace shoal
