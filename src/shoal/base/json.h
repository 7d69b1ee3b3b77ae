// Parsing, reading and writing JSON, with errors fit for users.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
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

// The value of a key; null if it is absent or `object` is not an object.
const Json& member(const Json& object, std::string_view key);

// A string, or a number or truth value as written; "" if absent. Throws InputError for a list or an object.
std::string text_member(const Json& object, std::string_view key);

// A string is parsed as JSON, and a blank one is null. Throws InputError, starting with `where`.
Json parsed_if_text(const Json& value, std::string_view where);

// Of true, false, 1 and 0, also as text in any case, as a table has them. Nothing for any other value.
std::optional<bool> truth_of(const Json& value);

// As parse_json, but null if the text is not JSON.
Json json_or_null(std::string_view text);

}  // namespace shoal
