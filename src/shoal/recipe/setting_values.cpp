// Moves values in and out of a Recipe's members. Flags, TOML and comparisons all pass through JSON values.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/memory.h"
#include "shoal/base/strings.h"
#include "shoal/base/wording.h"
#include "shoal/hub/dataset_address.h"
#include "shoal/parallel/partition_spec.h"
#include "shoal/recipe/settings.h"

namespace shoal {
namespace {

template <class... Types>
bool member_is(const Setting& setting) {
  return (std::holds_alternative<Types Recipe::*>(setting.member) || ...);
}

std::vector<std::string> split_trimmed(std::string_view text, char separator) {
  std::vector<std::string> items;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    std::string item(text.substr(start, end - start));
    item.erase(item.find_last_not_of(' ') + 1).erase(0, item.find_first_not_of(' '));
    items.push_back(std::move(item));
    start = end + 1;
  }
  return items;
}

Json number_or_text(std::string_view text) {
  std::string digits(text);
  std::erase(digits, '_');
  if (const auto whole = parse_number<int64_t>(digits)) return *whole;
  if (const auto real = parse_number<double>(digits); real && std::isfinite(*real)) return *real;
  return text;
}

// Checks a value against a setting and converts it to the member's type.
class ValueReader {
 public:
  ValueReader(const Accepts& accepts, std::string_view where) : accepts_(accepts), where_(where) {}

  void read(const Json& value, bool& out) const {
    if (!value.is_boolean()) refuse(value, "true or false");
    out = value.get<bool>();
  }

  void read(const Json& value, int64_t& out) const {
    const double number = in_range(value, "a whole number");
    if (number != std::floor(number)) refuse(value, "a whole number");
    const bool signed_whole = value.type() == Json::value_t::number_integer;
    if (!signed_whole && number >= 0x1p63) refuse(value, "below 2^63");
    out = value.get<int64_t>();
  }

  void read(const Json& value, double& out) const { out = in_range(value, "a number"); }

  void read(const Json& value, std::string& out) const {
    if (accepts_.text == Accepts::Text::json) {
      merge_object(value, out);
    } else if (accepts_.text == Accepts::Text::choice) {
      out = choice_in(value);
    } else if (accepts_.text == Accepts::Text::size) {
      out = value.is_string() ? value.get<std::string>() : dump_json(value);
      if (!out.empty()) parse_size(out, where_);
    } else if (accepts_.text == Accepts::Text::mesh) {
      out = value.is_object() ? fmt::to_string(fmt::join(items_in(value), ",")) : text_in(value);
      if (out != "auto") Mesh::check_text(out, where_);
    } else {
      out = text_in(value);
    }
  }

  void read(const Json& value, Path& out) const {
    std::string text;
    read(value, text);
    out = text;
  }

  template <class T>
  void read(const Json& value, std::optional<T>& out) const {
    read(value, out.emplace());
  }

  template <class T>
  void read(const Json& value, std::vector<T>& out) const {
    out.clear();
    for (const Json& item : value.is_array() ? value : Json::array({value})) {
      if (item == Json("")) refuse(value, "free of empty items");
      read(item, out.emplace_back());
    }
  }

  void read(const Json& value, Pairs& out) const {
    std::vector<std::string> items;
    if (value.is_object()) {
      items = items_in(value);
    } else {
      read(value, items);
    }
    out.clear();
    for (const std::string& item : items) {
      const size_t equals = item.find('=');
      if (equals == std::string::npos) refuse(item, fmt::format("written as {}", accepts_.name));
      const std::string name = item.substr(0, equals);
      if (std::ranges::count(out, name, &Pairs::value_type::first) > 0) {
        fail_input("{} gives '{}' twice", where_, name);
      }
      out.emplace_back(name, item.substr(equals + 1));
      if (accepts_.text == Accepts::Text::specs) check_spec(name, out.back().second);
    }
  }

 private:
  [[noreturn]] void refuse(const Json& value, std::string_view wanted, std::string_view hint = "") const {
    const bool not_finite = value.is_number() && !std::isfinite(value.get<double>());
    const std::string shown = not_finite ? fmt::format("{}", value.get<double>()) : dump_json(value);
    fail_input("{} must be {}, not {:.200}{}", where_, wanted, shown, hint);
  }

  std::string text_in(const Json& value) const {
    if (value.is_string()) return value.get<std::string>();
    refuse(value, accepts_.text == Accepts::Text::commas ? fmt::format("text in quotes ({})", accepts_.name)
                                                         : "text in quotes");
  }

  std::string choice_in(const Json& value) const {
    std::string word = value.is_string() ? value.get<std::string>() : "";
    const std::vector<std::string> words = split_trimmed(accepts_.name, '|');
    if (std::ranges::count(words, word) > 0) return word;
    // By spelling alone, "gpu" would be taken for "cpu".
    refuse(value, (words.size() > 1 ? "one of " : "") + comma_list(words),
           did_you_mean(word == "gpu" || word == "GPU" ? "cuda" : word, words));
  }

  // A table's, as NAME=VALUE.
  static std::vector<std::string> items_in(const Json& table) {
    std::vector<std::string> items;
    for (const auto& [name, item] : table.items())
      items.push_back(name + "=" + (item.is_string() ? item.get<std::string>() : dump_json(item)));
    return items;
  }

  // As far as that can be done without the model.
  void check_spec(const std::string& pattern, const std::string& text) const {
    const std::string place = fmt::format("{} for {}", where_, pattern);
    if (text.starts_with('{')) fail_input("{} is a table; put a pattern that has dots in quotes", place);
    const PartitionSpec spec = PartitionSpec::parse(text);
    spec.check(Mesh::parse("", 1), Shape(spec.dimensions.size(), 1), place);
  }

  double in_range(const Json& value, std::string_view kind) const {
    if (!value.is_number() || !std::isfinite(value.get<double>())) refuse(value, kind);
    const auto number = value.get<double>();
    if (number < accepts_.least || (accepts_.excludes_least && number == accepts_.least)) {
      refuse(value, fmt::format("{} {}", accepts_.excludes_least ? "above" : "at least", accepts_.least));
    }
    if (number > accepts_.most || (accepts_.excludes_most && number == accepts_.most)) {
      refuse(value, fmt::format("{} {}", accepts_.excludes_most ? "below" : "at most", accepts_.most));
    }
    return number;
  }

  static void sort_keys(Json& value) {
    if (!value.is_structured()) return;
    for (Json& item : value) sort_keys(item);
    if (value.is_object()) value = value.get<std::map<std::string, Json>>();
  }

  // Sorted keys make equal objects equal text.
  void merge_object(const Json& value, std::string& text) const {
    const Json added = value.is_string() ? parse_json(value.get<std::string>(), where_) : value;
    if (!added.is_object()) refuse(value, "a JSON object or a table");
    Json merged = text.empty() ? Json::object() : parse_json(text, where_);
    for (const auto& [key, item] : added.items()) {
      if (item.is_object() && merged[key].is_object()) {
        merged[key].update(item, /*merge_objects=*/true);
      } else {
        merged[key] = item;
      }
    }
    sort_keys(merged);
    text = merged.empty() ? "" : dump_json(merged);
  }

  Accepts accepts_;
  std::string_view where_;
};

struct ValueWriter {
  Json operator()(const auto& number) const { return number; }
  Json operator()(const std::string& text) const { return text.empty() ? Json() : Json(text); }
  Json operator()(const Path& path) const { return (*this)(path.string()); }

  template <class T>
  Json operator()(const std::optional<T>& value) const {
    return value ? Json(*value) : Json();
  }

  template <class T>
  Json operator()(const std::vector<T>& items) const {
    return items.empty() ? Json() : Json(items);
  }

  Json operator()(const Pairs& pairs) const {
    Json items;
    for (const auto& [name, value] : pairs) items.push_back(fmt::format("{}={}", name, value));
    return items;
  }
};

// Links in the last part stay, because a file's name tells its format.
Path absolute_from(const Path& folder, const std::string& text) {
  const char* home = std::getenv("HOME");
  Path path = home != nullptr && text.starts_with("~/") ? Path(home) / text.substr(2) : folder / text;
  std::error_code error;
  path = std::filesystem::absolute(path, error);
  while (path.has_relative_path() && (!path.has_filename() || path.filename() == ".")) {
    path = path.parent_path();
  }
  const Path parent = std::filesystem::weakly_canonical(path.parent_path(), error);
  return error ? path : parent / path.filename();
}

bool names_local_model(const Path& folder, const std::string& text) {
  std::error_code ignored;
  return text.starts_with('.') || text.starts_with("~/") || text.ends_with(".jinja") ||
         std::filesystem::exists(folder / text, ignored) ||
         std::filesystem::exists(folder / text.substr(0, text.rfind('@')), ignored);
}

// A program may also be a name on the PATH, or have arguments.
std::string anchored_reward(const std::string& spec, const Path& folder) {
  const std::string kind = spec.substr(0, spec.find(':') + 1);
  const std::string rest = spec.substr(kind.size());
  std::error_code ignored;
  const bool is_file = kind == "command:" && rest.find('/') != std::string::npos &&
                       std::filesystem::exists(absolute_from(folder, rest), ignored);
  return is_file || (kind == "json-schema:" && !rest.empty()) ? kind + absolute_from(folder, rest).string()
                                                              : spec;
}

}  // namespace

bool Setting::is_switch() const { return member_is<bool, std::optional<bool>>(*this); }

bool Setting::is_list() const {
  return member_is<std::vector<std::string>, std::vector<double>, Pairs>(*this);
}

bool Setting::is_chosen_by_run() const { return get({}).is_null(); }

std::string Setting::full_help() const {
  const Json value = get({});
  if (value.is_null() || is_switch() || help.find("(default: ") != std::string_view::npos)
    return std::string(help);
  const std::string shown =
      value.is_string() ? value.get<std::string>() : fmt::format("{}", value.get<double>());
  return fmt::format("{} (default: {})", help, shown);
}

Json Setting::get(const Recipe& recipe) const {
  const Json value = std::visit([&](auto field) { return ValueWriter()(recipe.*field); }, member);
  // A count that may be a fraction is written as a whole number where it is one.
  const bool is_count =
      accepts.name == "N" && value.is_number_float() && std::abs(value.get<double>()) < 0x1p53;
  return is_count && value == value.get<int64_t>() ? Json(value.get<int64_t>()) : value;
}

void Setting::set(Recipe& recipe, const Json& value, std::string_view where) const {
  const bool is_joined = accepts.text == Accepts::Text::commas && value.is_string();
  const Json given = is_joined ? from_text(value.get<std::string>()) : value;
  std::visit(
      [&](auto field) {
        if (given.is_null()) {
          recipe.*field = Recipe().*field;
        } else {
          ValueReader(accepts, where).read(given, recipe.*field);
        }
      },
      member);
}

Json Setting::from_text(std::string_view text) const {
  if (is_switch() && (text == "true" || text == "false")) return text == "true";
  const bool numeric =
      member_is<int64_t, double, std::optional<int64_t>, std::optional<double>, std::vector<double>>(*this);
  const auto one = [&](std::string_view item) { return numeric ? number_or_text(item) : Json(item); };
  if (!is_list()) return one(text);
  if (accepts.text != Accepts::Text::commas) return Json::array({one(text)});
  Json items = Json::array();
  for (const std::string& item : split_trimmed(text, ',')) items.push_back(one(item));
  return items;
}

Json Setting::anchored(const Json& value, const Path& folder) const {
  if (value.is_array()) {
    Json items = Json::array();
    for (const Json& item : value) items.push_back(anchored(item, folder));
    return items;
  }
  if (!value.is_string() || value == Json("") || value == "-") return value;
  const auto text = value.get<std::string>();
  if (key == "chat_template" && (text == "chatml" || text == "chatml-tools")) return value;
  if ((key == "data" || key == "valid_data") && is_hub_address(text)) return value;
  if (key == "reward") return anchored_reward(text, folder);
  const bool is_path = accepts.text == Accepts::Text::path ||
                       (accepts.text == Accepts::Text::model && names_local_model(folder, text));
  return is_path ? Json(absolute_from(folder, text).string()) : value;
}

}  // namespace shoal
