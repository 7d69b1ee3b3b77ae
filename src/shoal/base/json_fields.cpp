#include "shoal/base/json_fields.h"

#include <cmath>

#include "shoal/base/error.h"
#include "shoal/base/json.h"

namespace shoal {

JsonFields::JsonFields(const Json& object, std::string where, std::vector<std::string>* asked)
    : object_(&object), where_(std::move(where)), asked_(asked) {
  if (!object.is_object()) fail_input("{}: expected a JSON object, found {}", where_, object.type_name());
}

const Json* JsonFields::find(const std::string& key) const {
  if (asked_ != nullptr) asked_->push_back(prefix_ + key);
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

template <class T>
T JsonFields::as(const std::string& key, const Json& value) const {
  if constexpr (std::is_same_v<T, bool>) {
    if (!value.is_boolean()) refuse(key, "it must be true or false");
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!value.is_string()) refuse(key, "it must be text");
  } else if (!value.is_number()) {
    refuse(key, "it must be a number");
  } else if (const auto number = value.get<double>();
             std::is_integral_v<T> && (number != std::floor(number) || std::fabs(number) >= 0x1p63)) {
    refuse(key, "it must be a whole number");
  }
  return value.get<T>();
}

template <class T>
T JsonFields::get(const std::string& key, const std::optional<T>& fallback) const {
  if (const Json* value = find(key)) return as<T>(key, *value);
  if (!fallback) fail_input("{}: '{}' is missing", where_, key);
  return *fallback;
}

template <class T>
std::vector<T> JsonFields::list(const std::string& key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {as<T>(key, *value)};
  std::vector<T> items;
  for (const Json& item : *value) items.push_back(as<T>(key, item));
  return items;
}

bool JsonFields::is_null(const std::string& key) const { return object_->contains(key) && !has(key); }

bool JsonFields::is_set(const std::string& key) const {
  const Json* value = find(key);
  if (value == nullptr || value->empty()) return false;
  if (value->is_boolean()) return value->get<bool>();
  if (value->is_number()) return value->get<double>() != 0;
  return !value->is_string() || !value->get_ref<const std::string&>().empty();
}

std::vector<std::string> JsonFields::keys() const {
  std::vector<std::string> names;
  for (const auto& item : object_->items()) names.push_back(item.key());
  return names;
}

int64_t JsonFields::integer(const std::string& key, std::optional<int64_t> fallback) const {
  return get(key, fallback);
}

double JsonFields::number(const std::string& key, std::optional<double> fallback) const {
  return get(key, fallback);
}

int64_t JsonFields::size(const std::string& key, std::optional<int64_t> fallback, int64_t most) const {
  const int64_t value = integer(key, fallback);
  if (value < 1 || value > most) refuse(key, fmt::format("it must be from 1 to {}", most));
  return value;
}

double JsonFields::positive(const std::string& key, std::optional<double> fallback) const {
  const double value = number(key, fallback);
  if (value <= 0) refuse(key, "it must be above 0");
  return value;
}

bool JsonFields::flag(const std::string& key, bool fallback) const { return get<bool>(key, fallback); }

std::string JsonFields::text(const std::string& key, const std::optional<std::string>& fallback) const {
  return get(key, fallback);
}

std::vector<std::string> JsonFields::texts(const std::string& key) const { return list<std::string>(key); }

std::vector<int64_t> JsonFields::integers(const std::string& key) const { return list<int64_t>(key); }
std::vector<double> JsonFields::numbers(const std::string& key) const { return list<double>(key); }

JsonFields JsonFields::object(const std::string& key) const {
  static const Json kEmpty = Json::object();
  const Json* value = find(key);
  JsonFields inner(value != nullptr ? *value : kEmpty, where_ + ": " + key, asked_);
  inner.prefix_ = prefix_ + key + ".";
  return inner;
}

void JsonFields::refuse(const std::string& key, const std::string& reason) const {
  constexpr size_t kLongestShown = 80;
  const Json* value = find(key);
  std::string shown = value != nullptr ? dump_json(*value) : "not given";
  if (shown.size() > kLongestShown) shown = shown.substr(0, kLongestShown) + "...";
  fail_input("{}: '{}' is {}; {}", where_, key, shown, reason);
}

}  // namespace shoal
