#include "shoal/jinja/from_json.h"

#include <limits>

#include "shoal/base/json.h"

namespace shoal::jinja {
namespace {

Value string_from(std::string_view bytes, Origin origin, int source = 0) {
  return Value(origin == Origin::foreign ? Text::from_outside(bytes, source) : Text(bytes));
}

Value convert_json(const Json& json, Origin origin, int source, int depth) {
  if (depth > kMaxJsonDepth) fail_input("a value is nested more than {} deep", kMaxJsonDepth);
  if (json.is_string()) return string_from(json.get_ref<const std::string&>(), origin, source);
  if (json.is_boolean()) return Value(json.get<bool>());
  if (json.is_number()) {
    const bool too_large =
        json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
    return json.is_number_float() || too_large ? Value(json.get<double>()) : Value(json.get<int64_t>());
  }
  if (json.is_array()) {
    Items items;
    for (const Json& item : json) items.push_back(convert_json(item, origin, source, depth + 1));
    return Value(std::move(items));
  }
  if (!json.is_object()) return Value::none();
  Entries entries;
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
    entries.emplace_back(string_from(key, origin, source), convert_json(item, origin, source, depth + 1));
  }
  return Value(std::move(entries));
}

}  // namespace

Value from_json(const Json& json, Origin origin, int source) { return convert_json(json, origin, source, 0); }

Value from_json_or_string(std::string_view text, Origin origin) {
  return Json::accept(text) ? from_json(parse_json(text, "a template argument"), origin)
                            : string_from(text, origin);
}

}  // namespace shoal::jinja
