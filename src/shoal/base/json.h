// Parsing and writing JSON with errors fit for users.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "shoal/base/files.h"
#include "shoal/base/json_fwd.h"

namespace shoal {

constexpr int kMaxJsonDepth = 128;

// Throws InputError, starting with `where`, if the text is not JSON or nests deeper than kMaxJsonDepth.
Json parse_json(std::string_view text, std::string_view where);

// As parse_json, and the file must hold an object.
Json read_json_object(const Path& path);

// On one line unless `indent` is given. Bytes that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& value, int indent = -1);

}  // namespace shoal
