#include "shoal/base/json_members.h"

#include <algorithm>
#include <cctype>

#include "shoal/base/error.h"
#include "shoal/base/json.h"

namespace shoal {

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
  std::string text = value;
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const Json parsed = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  return parsed.is_string() ? std::nullopt : truth_of(parsed);
}

std::string_view without_blanks(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

}  // namespace shoal
