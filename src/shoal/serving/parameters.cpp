#include "shoal/serving/parameters.h"

#include <algorithm>

#include "shoal/base/json.h"
#include "shoal/base/wording.h"

namespace shoal::serving {

void check_json_limits(std::string_view text, std::string_view where) {
  std::vector<size_t> keys = {0};  // of each open object
  bool is_quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
      continue;
    }
    if (text[i] == '"') is_quoted = !is_quoted;
    if (is_quoted) continue;
    if (text[i] == '{' || text[i] == '[') keys.push_back(0);
    if ((text[i] == '}' || text[i] == ']') && keys.size() > 1) keys.pop_back();
    if (keys.size() > kMaxJsonDepth + 1)
      fail_input("{}: JSON nests deeper than {} levels", where, kMaxJsonDepth);
    if (text[i] == ':' && ++keys.back() > kMostObjectKeys)
      fail_input("{}: an object has more than {} keys", where, kMostObjectKeys);
  }
}

// Above the peaks measured for a megabyte of one-byte tokens, of short messages and of empty objects.
uint64_t bytes_to_read(std::string_view json) {
  constexpr uint64_t kForEachByte = 56;
  constexpr uint64_t kForEachValue = 160;
  uint64_t values = 0;
  bool is_quoted = false;
  for (size_t i = 0; i < json.size(); i += json[i] == '\\' ? 2 : 1) {
    is_quoted = is_quoted != (json[i] == '"');
    values += !is_quoted && (json[i] == ',' || json[i] == '[' || json[i] == '{') ? 1 : 0;
  }
  return kForEachByte * json.size() + kForEachValue * values;
}

void refuse_parameter(const std::string& name, std::string_view reason) {
  throw ParameterError(name, fmt::format("'{}' {}", name, reason));
}

Parameters::Parameters(const Json& object, std::string prefix)
    : object_(&object), prefix_(std::move(prefix)) {}

std::vector<std::string> Parameters::names() const {
  std::vector<std::string> names;
  for (const auto& item : object_->items()) names.push_back(item.key());
  return names;
}

bool Parameters::has(const std::string& name) const {
  return object_->contains(name) && !object_->at(name).is_null();
}

const Json* Parameters::find(const std::string& name) {
  known_.push_back(name);
  const auto found = object_->find(name);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

const Json& Parameters::require(const std::string& name) {
  const Json* value = find(name);
  if (value == nullptr) refuse(name, "is required");
  return *value;
}

std::optional<int64_t> Parameters::integer(const std::string& name, int64_t least, int64_t most) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  // Some clients write 100.0 for 100.
  const double number = value->is_number() ? value->get<double>() : NAN;
  if (number != std::floor(number) || number < static_cast<double>(least) ||
      number > static_cast<double>(most))
    refuse_value(name, fmt::format("a whole number from {} to {}", least, most), *value);
  return static_cast<int64_t>(number);
}

std::optional<double> Parameters::number(const std::string& name, double least, double most) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || value->get<double>() < least || value->get<double>() > most)
    refuse_value(name, fmt::format("a number from {} to {}", least, most), *value);
  return value->get<double>();
}

bool Parameters::flag(const std::string& name, bool fallback) {
  const Json* value = find(name);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse_value(name, "true or false", *value);
  return value->get<bool>();
}

std::optional<std::string> Parameters::text(const std::string& name) {
  const Json* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse_value(name, "a string", *value);
  return value->get<std::string>();
}

Parameters Parameters::object(const std::string& name) {
  static const Json kEmpty = Json::object();
  const Json* value = find(name);
  if (value != nullptr && !value->is_object()) refuse_value(name, "an object", *value);
  return Parameters(value != nullptr ? *value : kEmpty, prefix_ + name + ".");
}

std::string Parameters::require_text(const std::string& name) {
  require(name);
  return text(name).value_or("");
}

std::vector<Parameters> Parameters::objects(const std::string& name) {
  const Json* list = find(name);
  if (list == nullptr) return {};
  if (!list->is_array()) refuse_value(name, "a list", *list);
  std::vector<Parameters> items;
  for (const Json& item : *list) {
    if (!item.is_object()) refuse_value(name, "made of objects", item);
    items.emplace_back(item, fmt::format("{}{}[{}].", prefix_, name, items.size()));
  }
  return items;
}

void Parameters::accept(std::initializer_list<const char*> names) {
  known_.insert(known_.end(), names.begin(), names.end());
}

void Parameters::allow_only(const std::string& name, const std::vector<Json>& values) {
  const Json* value = find(name);
  if (value == nullptr || std::ranges::find(values, *value) != values.end()) return;
  std::string wanted;
  for (const Json& allowed : values) wanted += (wanted.empty() ? "" : " or ") + dump_json(allowed);
  refuse_value(name, wanted + " on this server", *value);
}

void Parameters::refuse_others() const {
  for (const auto& [name, value] : object_->items()) {
    if (value.is_null() || std::ranges::count(known_, name) > 0) continue;
    const std::string shown = name.substr(0, 100);
    refuse(shown, "is not supported" + did_you_mean(shown, known_));
  }
}

void Parameters::refuse(const std::string& name, std::string_view reason) const {
  refuse_parameter(prefix_ + name, reason);
}

void Parameters::refuse_value(const std::string& name, std::string_view wanted, const Json& value) const {
  refuse(name, fmt::format("must be {}, not {:.100}", wanted, dump_json(value)));
}

}  // namespace shoal::serving
