#include "shoal/base/json.h"

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/strings.h"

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

const Json& member(const Json& object, std::string_view key) {
  static const Json kAbsent;
  const auto found = object.find(key);
  return found == object.end() ? kAbsent : *found;
}

std::string text_member(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  if (value.is_structured()) fail_input("`{}` must be a string, not {}", key, value.type_name());
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

Json parsed_if_text(const Json& value, std::string_view where) {
  if (!value.is_string()) return value;
  const std::string_view text = without_blanks(value.get_ref<const std::string&>());
  return text.empty() ? Json() : parse_json(text, where);
}

std::optional<bool> truth_of(const Json& value) {
  constexpr size_t kLongestSpelling = 16;
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number()) return value == 0 || value == 1 ? std::optional(value == 1) : std::nullopt;
  if (!value.is_string() || value.get_ref<const std::string&>().size() > kLongestSpelling)
    return std::nullopt;
  const Json parsed =
      Json::parse(ascii_lower(value.get_ref<const std::string&>()), nullptr, /*allow_exceptions=*/false);
  return parsed.is_string() ? std::nullopt : truth_of(parsed);
}

Json json_or_null(std::string_view text) try { return parse_json(text, ""); } catch (const InputError&) {
  return nullptr;
}

}  // namespace shoal
