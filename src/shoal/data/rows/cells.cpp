#include "shoal/data/rows/cells.h"

#include <algorithm>
#include <cctype>

#include "shoal/base/json.h"
#include "shoal/data/readers/names.h"
#include "shoal/jinja/text.h"

namespace shoal {
namespace {

void add_bare_strings(const Json& cell, std::vector<std::string>& strings) {
  if (cell.is_structured()) {
    for (const auto& [key, item] : cell.items()) {
      if (key != "role" && key != "from") add_bare_strings(item, strings);
    }
  } else if (!cell.is_null()) {
    std::string& text = strings.emplace_back(cell.is_string() ? cell.get<std::string>() : cell.dump());
    std::erase_if(text, [](unsigned char letter) { return std::isspace(letter) != 0; });
  }
}

}  // namespace

const Json& Cells::operator[](std::string_view name) const {
  static const Json kSetAside;
  const Json& cell = member(columns_, name);
  const auto sets_aside = [&](const auto& choice) {
    return strip_blanks(choice.second).empty() && fold_name(choice.first) == name;
  };
  return !cell.is_null() && std::ranges::any_of(choices_, sets_aside) ? kSetAside : cell;
}

const Json& Cells::use(std::string_view name) {
  const Json& cell = (*this)[name];
  if (!cell.is_null() && !is_used(name)) used_.emplace_back(name);
  return cell;
}

bool Cells::is_filled(std::string_view name) const {
  const Json& cell = (*this)[name];
  return cell.is_string() ? !strip_blanks(cell.get_ref<const std::string&>()).empty() : !cell.empty();
}

std::string_view Cells::first_of(ColumnNames names) const {
  std::string_view blank;
  for (const std::string_view name : names) {
    if ((*this)[name].is_null()) continue;
    if (is_filled(name)) return name;
    if (blank.empty()) blank = name;
  }
  return blank;
}

std::string_view Cells::first_chosen(ColumnNames names) const {
  for (const std::string_view name : names) {
    for (const auto& [ours, theirs] : choices_) {
      if (fold_name(ours) == name && !strip_blanks(theirs).empty()) return name;
    }
  }
  return "";
}

std::string_view Cells::given_name(std::string_view name) const {
  for (const auto& [ours, theirs] : choices_) {
    if (fold_name(ours) == name) return strip_blanks(theirs);
  }
  return name;
}

bool Cells::is_used(std::string_view name) const { return std::ranges::count(used_, name) > 0; }

std::vector<std::string> Cells::unused() const {
  std::vector<std::string> names;
  for (const auto& [name, cell] : columns_.get_ref<const Json::object_t&>()) {
    if (!is_used(name)) names.push_back(name);
  }
  return names;
}

std::string bare_text(const Json& cell) {
  std::vector<std::string> strings;
  add_bare_strings(cell, strings);
  std::string text;
  for (const std::string& part : strings) text += part;
  return text;
}

bool is_part_of(const Json& cell, std::string_view whole) {
  std::vector<std::string> strings;
  add_bare_strings(cell, strings);
  return std::ranges::all_of(
      strings, [&](const std::string& text) { return jinja::find_text(whole, text) != std::string::npos; });
}

bool is_repeated_in(const Json& cell, std::string_view whole) {
  // A flattened copy may have lost its end, or have escapes further on.
  constexpr size_t kCompared = 48;
  std::vector<std::string> strings(1);
  add_bare_strings(cell, strings);
  const std::string_view longest = *std::ranges::max_element(strings, {}, &std::string::size);
  return jinja::find_text(whole, longest.substr(0, kCompared)) != std::string::npos;
}

Json parsed_if_json(const Json& cell) {
  if (!cell.is_string()) return cell;
  const auto& text = cell.get_ref<const std::string&>();
  const bool is_json = (text.starts_with('[') || text.starts_with('{')) && Json::accept(text);
  return is_json ? parse_json(text, "a cell") : cell;
}

bool is_turn(const Json& value) {
  return member(value, "role").is_string() || member(value, "from").is_string();
}

}  // namespace shoal
