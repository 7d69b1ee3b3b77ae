#include "shoal/score/json_schema.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/score/answers.h"
#include "shoal/text/regex.h"

namespace shoal::score {
namespace {

// What a keyword's value must be.
enum class Takes : uint8_t {
  note,
  anything,
  number,
  flag,
  names,
  pattern,
  reference,
  schema,
  schemas,
  schemas_by_name
};

const std::map<std::string, Takes, std::less<>>& schema_keywords() {
  static const auto kKeywords = [] {
    std::map<std::string, Takes, std::less<>> all;
    const auto add = [&](Takes takes, std::initializer_list<const char*> names) {
      for (const char* name : names) all[name] = takes;
    };
    add(Takes::note,
        {"$schema", "$id", "$comment", "title", "description", "default", "examples", "deprecated",
         "readOnly", "writeOnly", "format", "discriminator", "contentEncoding", "contentMediaType"});
    add(Takes::anything, {"const", "enum"});
    add(Takes::number,
        {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength",
         "minItems", "maxItems", "minContains", "maxContains", "minProperties", "maxProperties"});
    add(Takes::flag, {"uniqueItems"});
    add(Takes::names, {"type", "required"});
    add(Takes::pattern, {"pattern"});
    add(Takes::reference, {"$ref"});
    add(Takes::schema, {"items", "additionalItems", "contains", "additionalProperties", "propertyNames",
                        "not", "if", "then", "else"});
    add(Takes::schemas, {"prefixItems", "allOf", "anyOf", "oneOf"});
    add(Takes::schemas_by_name, {"properties", "patternProperties", "$defs", "definitions"});
    return all;
  }();
  return kKeywords;
}

bool has_json_type(const Json& value, const Json& type) {
  if (type == "integer") return value.is_number() && value.get<double>() == std::floor(value.get<double>());
  return type == value.type_name();
}

bool is_between(double size, const Json& schema, const char* least, const char* most) {
  return size >= schema.value(least, -HUGE_VAL) && size <= schema.value(most, HUGE_VAL);
}

class SchemaCheck {
 public:
  SchemaCheck(Json root, std::string where) : root_(std::move(root)), where_(std::move(where)) {
    prepare(root_);
  }

  bool operator()(const Json& value) const { return keeps(value, root_, 0); }

 private:
  void prepare(const Json& schema) {
    if (schema.is_boolean()) return;
    if (!schema.is_object())
      fail_input("{}: a schema must be an object, not {:.60}", where_, dump_json(schema));
    for (const auto& [keyword, value] : schema.items()) {
      const auto known = schema_keywords().find(keyword);
      if (known == schema_keywords().end() && !keyword.starts_with("x-"))
        fail_input("{}: '{}' is not a keyword that shoal checks", where_, keyword);
      if (known != schema_keywords().end() && !prepare(keyword, known->second, value))
        fail_input("{}: '{}' cannot be {:.60}", where_, keyword, dump_json(value));
    }
  }

  // False if the value is malformed.
  bool prepare(const std::string& keyword, Takes takes, const Json& value) {
    switch (takes) {
      case Takes::note:
      case Takes::anything:
        return keyword != "enum" || value.is_array();
      case Takes::number:
        return value.is_number() && (keyword != "multipleOf" || value > 0);
      case Takes::flag:
        return value.is_boolean();
      case Takes::names:
        return are_names(keyword, value);
      case Takes::pattern:
        if (value.is_string()) patterns_.emplace(value, Regex(value));
        return value.is_string();
      case Takes::reference:
        if (!value.is_string() || referred_to(value) == nullptr) return false;
        if (references_.insert(value).second) prepare(*referred_to(value));
        return true;
      default:
        return prepare_inner(keyword, takes, value);
    }
  }

  bool prepare_inner(const std::string& keyword, Takes takes, const Json& value) {
    if (takes == Takes::schema && (keyword != "items" || !value.is_array())) {
      prepare(value);
      return true;
    }
    if (takes == Takes::schemas_by_name ? !value.is_object() : !value.is_array()) return false;
    for (const auto& [name, inner] : value.items()) {
      if (keyword == "patternProperties") patterns_.emplace(name, Regex(name));
      prepare(inner);
    }
    return true;
  }

  static bool are_names(const std::string& keyword, const Json& value) {
    static const std::set<Json> kTypes = {"null",   "boolean", "object", "array",
                                          "number", "integer", "string"};
    if (keyword == "required") return value.is_array() && std::ranges::all_of(value, &Json::is_string);
    return !value.empty() &&
           std::ranges::all_of(value, [](const Json& type) { return kTypes.contains(type); });
  }

  const Json* referred_to(const std::string& reference) const {
    try {
      return reference.starts_with('#') ? &root_.at(Json::json_pointer(reference.substr(1))) : nullptr;
    } catch (const Json::exception&) {
      return nullptr;
    }
  }

  // A keyword that is absent is a null schema, which everything keeps.
  bool keeps(const Json& value, const Json& schema, int depth) const {
    if (!schema.is_object()) return schema != false;
    if (depth > 8 * kMaxJsonDepth) fail_input("{}: a $ref leads back to itself", where_);
    const auto is_type = [&](const Json& type) { return has_json_type(value, type); };
    const auto is_same = [&](const Json& other) { return same_json(value, other); };
    if (schema.contains("type") && std::ranges::none_of(schema["type"], is_type)) return false;
    if (schema.contains("const") && !is_same(schema["const"])) return false;
    if (schema.contains("enum") && std::ranges::none_of(schema["enum"], is_same)) return false;
    if (!keeps_combined(value, schema, depth + 1)) return false;
    if (value.is_number()) return keeps_number(value, schema);
    if (value.is_string()) return keeps_text(value, schema);
    if (value.is_array()) return keeps_list(value, schema, depth + 1);
    return !value.is_object() || keeps_object(value, schema, depth + 1);
  }

  bool keeps_combined(const Json& value, const Json& schema, int depth) const {
    const auto is_kept = [&](const Json& inner) { return keeps(value, inner, depth); };
    return (!schema.contains("$ref") || is_kept(*referred_to(schema["$ref"]))) &&
           std::ranges::all_of(member(schema, "allOf"), is_kept) &&
           (!schema.contains("anyOf") || std::ranges::any_of(schema["anyOf"], is_kept)) &&
           (!schema.contains("oneOf") || std::ranges::count_if(schema["oneOf"], is_kept) == 1) &&
           (!schema.contains("not") || !is_kept(schema["not"])) &&
           (!schema.contains("if") || is_kept(member(schema, is_kept(schema["if"]) ? "then" : "else")));
  }

  static bool keeps_number(double number, const Json& schema) {
    // 0.3 is a multiple of 0.1, though not in binary.
    const double times = schema.contains("multipleOf") ? number / schema["multipleOf"].get<double>() : 0;
    return is_between(number, schema, "minimum", "maximum") &&
           number > schema.value("exclusiveMinimum", -HUGE_VAL) &&
           number < schema.value("exclusiveMaximum", HUGE_VAL) &&
           std::abs(times - std::round(times)) <= 1e-14 * std::abs(times);
  }

  bool keeps_text(const std::string& text, const Json& schema) const {
    const auto characters = std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
    return is_between(static_cast<double>(characters), schema, "minLength", "maxLength") &&
           (!schema.contains("pattern") || patterns_.at(schema["pattern"]).matches(text));
  }

  bool keeps_list(const Json& list, const Json& schema, int depth) const {
    const bool is_old_tuple = member(schema, "items").is_array();
    const Json& first = member(schema, is_old_tuple ? "items" : "prefixItems");
    const Json& rest = member(schema, is_old_tuple ? "additionalItems" : "items");
    double contained = 0;
    for (auto item = list.begin(); item != list.end(); ++item) {
      const size_t index = item - list.begin();
      if (!keeps(*item, index < first.size() ? first[index] : rest, depth)) return false;
      const auto is_same = [&](const Json& other) { return same_json(*item, other); };
      if (schema.value("uniqueItems", false) && std::any_of(list.begin(), item, is_same)) return false;
      contained += keeps(*item, member(schema, "contains"), depth) ? 1 : 0;
    }
    return is_between(static_cast<double>(list.size()), schema, "minItems", "maxItems") &&
           (!schema.contains("contains") || (contained >= schema.value("minContains", 1.0) &&
                                             contained <= schema.value("maxContains", HUGE_VAL)));
  }

  bool keeps_object(const Json& object, const Json& schema, int depth) const {
    for (const auto& [name, value] : object.items()) {
      const Json& named = member(member(schema, "properties"), name);
      bool is_listed = !named.is_null();
      if (!keeps(value, named, depth) || !keeps(name, member(schema, "propertyNames"), depth)) return false;
      for (const auto& [pattern, inner] : member(schema, "patternProperties").items()) {
        if (!patterns_.at(pattern).matches(name)) continue;
        is_listed = true;
        if (!keeps(value, inner, depth)) return false;
      }
      if (!is_listed && !keeps(value, member(schema, "additionalProperties"), depth)) return false;
    }
    const auto is_present = [&](const Json& name) { return object.contains(name.get<std::string>()); };
    return is_between(static_cast<double>(object.size()), schema, "minProperties", "maxProperties") &&
           std::ranges::all_of(member(schema, "required"), is_present);
  }

  Json root_;
  std::string where_;
  std::map<std::string, Regex> patterns_;
  std::set<std::string> references_;
};

}  // namespace

std::function<bool(const Json&)> schema_check(const Json& schema, const std::string& where) {
  return SchemaCheck(schema, where);
}

}  // namespace shoal::score
