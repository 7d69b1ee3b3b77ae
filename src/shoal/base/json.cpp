#include "shoal/base/json.h"

#include "shoal/base/error.h"

namespace shoal {
namespace {

// Copying and printing recurse, so depth is checked before any value is built.
bool nests_too_deeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string && c == '\\') {
      ++i;
    } else if (c == '"') {
      in_string = !in_string;
    } else if (!in_string && (c == '[' || c == '{')) {
      if (++depth > kMaxJsonDepth) return true;
    } else if (!in_string && (c == ']' || c == '}')) {
      --depth;
    }
  }
  return false;
}

// Drops the library's error code from the front and its unbounded echo of the input from the end.
std::string_view cause_of(std::string_view message) {
  message.remove_prefix(message.find("] ") + 2);
  return message.substr(0, std::min<size_t>(message.find("; last read"), 200));
}

}  // namespace

Json parse_json(std::string_view text, std::string_view where) {
  if (nests_too_deeply(text)) fail_input("{}: JSON nests deeper than {} levels", where, kMaxJsonDepth);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    fail_input("{}: not valid JSON: {}", where, cause_of(error.what()));
  }
}

Json read_json_object(const Path& path) {
  Json value = parse_json(read_file(path), path.string());
  if (!value.is_object())
    fail_input("{}: expected a JSON object, found {}", path.string(), value.type_name());
  return value;
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string quote_json(std::string_view text) { return dump_json(Json(text)); }

}  // namespace shoal
