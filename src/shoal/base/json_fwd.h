// The JSON type by name only. Headers include this; source files that look inside include json.h.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace shoal {

// Objects keep their keys in the order written, which chat templates depend on.
using Json = nlohmann::ordered_json;

// The text as a JSON string, quotes included.
std::string quote_json(std::string_view text);

}  // namespace shoal
