#include "shoal/recipe/recipe_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cmath>

#include "shoal/base/error.h"
#include "shoal/base/text_file.h"
#include "shoal/base/wording.h"

namespace shoal {
namespace {

constexpr size_t kMaxRecipeBytes = 1'000'000;
// toml++ recurses once for each part of a dotted key.
constexpr ptrdiff_t kMaxRecipeDots = 10'000;

Json toml_to_json(const toml::node& node, std::string_view where, int depth = 0) {
  if (depth > kMaxJsonDepth) fail_input("{} nests deeper than {} levels", where, kMaxJsonDepth);
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return whole->get();
  if (const auto* flag = node.as_boolean()) return flag->get();
  if (const auto* real = node.as_floating_point()) {
    if (!std::isfinite(real->get())) fail_input("{} must be finite, not {}", where, real->get());
    return real->get();
  }
  if (const auto* array = node.as_array()) {
    Json items = Json::array();
    for (const toml::node& item : *array) items.push_back(toml_to_json(item, where, depth + 1));
    return items;
  }
  if (!node.is_table()) fail_input("{} is a date or a time; put it in quotes", where);
  Json object = Json::object();
  for (const auto& [key, item] : *node.as_table()) {
    object[std::string(key.str())] = toml_to_json(item, where, depth + 1);
  }
  return object;
}

// Text that is not UTF-8, such as some file names, is written as { bytes = [...] }.
Json with_bytes_as_text(Json value) {
  if (value.is_array()) {
    for (Json& item : value) item = with_bytes_as_text(std::move(item));
  }
  if (!value.is_object() || value.size() != 1 || !value.contains("bytes")) return value;
  const Json& bytes = value["bytes"];
  const auto is_byte = [](const Json& byte) { return byte.is_number_integer() && byte >= 0 && byte <= 255; };
  if (!bytes.is_array() || !std::ranges::all_of(bytes, is_byte)) return value;
  std::string text;
  for (const Json& byte : bytes) text += static_cast<char>(byte.get<int>());
  return text;
}

toml::table parse_recipe_text(const Path& path, std::string_view kind = "recipe") {
  std::error_code no_size;
  if (const uintmax_t size = std::filesystem::file_size(path, no_size); !no_size && size > kMaxRecipeBytes) {
    fail_input("{} is too large to be a {}: the limit is {}", path.string(), kind,
               human_bytes(kMaxRecipeBytes));
  }
  const std::string text = read_text_file(path);
  if (text.empty()) fail_input("the {} {} is empty", kind, path.string());
  if (std::ranges::count(text, '.') > kMaxRecipeDots) {
    fail_input("{} has over {} dots; name many files with a glob", path.string(), kMaxRecipeDots);
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    fail_input("{}, line {}: not valid TOML: {}", path.string(), error.source().begin.line,
               error.description());
  }
}

class RecipeFileReader {
 public:
  RecipeFileReader(Path path, std::vector<Path> extenders)
      : path_(std::move(path)), chain_(std::move(extenders)), table_(parse_recipe_text(path_)) {
    chain_.push_back(path_);
  }

  RecipeFile read() {
    check_version();
    RecipeFile file = read_parent();
    if (const std::optional<Assignment> name = take_text("hardware")) file.hardware = name->value;
    const std::vector<HardwareRule> rules = take_rules();
    file.rules.insert(file.rules.begin(), rules.begin(), rules.end());
    file.layers.push_back(layer_of(table_));
    return file;
  }

 private:
  std::string line_of(const toml::node& node) const {
    return fmt::format("{}, line {}", path_.string(), node.source().begin.line);
  }

  std::optional<Assignment> take_text(std::string_view key) { return take_text(table_, key); }

  std::optional<Assignment> take_text(toml::table& table, std::string_view key) const {
    const toml::node* node = table.get(key);
    if (node == nullptr) return std::nullopt;
    if (!node->is_string()) fail_input("{}: {} must be text in quotes", line_of(*node), key);
    Assignment taken = {.value = node->as_string()->get(), .where = line_of(*node)};
    table.erase(key);
    return taken;
  }

  void check_version() {
    for (const std::string_view key : {"format_version", "format-version"}) {
      const toml::node* node = table_.get(key);
      if (node != nullptr && node->value<int64_t>() != kRecipeFormatVersion) {
        fail_input("{}: this shoal reads only format_version {}; use a newer one", line_of(*node),
                   kRecipeFormatVersion);
      }
      is_stored_ = is_stored_ || node != nullptr;
      table_.erase(key);
    }
  }

  RecipeFile read_parent() {
    std::optional<Assignment> name = take_text("extends");
    if (!name) name = take_text("extend");
    if (!name) return {};
    const Path parent = path_.parent_path() / name->value.get<std::string>();
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(parent, ignored)) {
      fail_input("{}: cannot extend {}: no such file", name->where, parent.string());
    }
    for (const Path& link : chain_) {
      if (!std::filesystem::equivalent(link, parent, ignored)) continue;
      fail_input("{}: extending {} makes a cycle", name->where, parent.string());
    }
    return RecipeFileReader(parent, chain_).read();
  }

  std::vector<HardwareRule> take_rules() {
    std::vector<HardwareRule> rules;
    for (const std::string_view key : {"hardware_rules", "hardware-rules"}) {
      toml::node* node = table_.get(key);
      if (node == nullptr) continue;
      if (!node->is_array_of_tables()) fail_input("{}: start each rule with [[{}]]", line_of(*node), key);
      for (toml::node& rule : *node->as_array()) {
        const std::optional<Assignment> pattern = take_text(*rule.as_table(), "match");
        if (!pattern) fail_input("{}: a hardware rule needs match = \"PATTERN\"", line_of(rule));
        rules.push_back({pattern->value, pattern->where, layer_of(*rule.as_table())});
      }
      table_.erase(key);
    }
    return rules;
  }

  RecipeLayer layer_of(const toml::table& table) const {
    RecipeLayer layer;
    for (const auto& [key, node] : table) {
      const Setting& setting = known_setting(key.str(), line_of(node));
      const std::string where = fmt::format("{}: {}", line_of(node), key.str());
      if (std::ranges::count(layer, &setting, &Assignment::setting) > 0) {
        fail_input("{} is set twice, under two spellings", where);
      }
      if (setting.accepts.text == Accepts::Text::json) refuse_strays(node, setting.key);
      const Json value = with_bytes_as_text(toml_to_json(node, where));
      layer.push_back({&setting, setting.anchored(value, path_.parent_path()), where,
                       is_stored_ && setting.is_chosen_by_run()});
    }
    return layer;
  }

  // A key written below [config] belongs to that table, where it would silently do nothing.
  void refuse_strays(const toml::node& config, std::string_view name) const {
    if (!config.is_table()) return;
    for (const auto& [key, node] : *config.as_table()) {
      const Setting* setting = find_setting(key.str());
      if (setting == nullptr || (setting->commands & kTrainCommand) == 0) continue;
      fail_input("{0}: {1} is a recipe key, not one of {2}.json; move it above [{2}]", line_of(node),
                 key.str(), name);
    }
  }

  Path path_;
  std::vector<Path> chain_;
  toml::table table_;
  bool is_stored_ = false;  // a run writes a format_version
};

}  // namespace

RecipeFile read_recipe_file(const Path& path) { return RecipeFileReader(path, {}).read(); }

Json read_toml_object(const Path& path, std::string_view kind) {
  return toml_to_json(parse_recipe_text(path, kind), path.string());
}

std::optional<Json> parse_toml_value(std::string_view text) {
  if (std::ranges::count(text, '.') > kMaxRecipeDots) return std::nullopt;
  try {
    const toml::table table = toml::parse(fmt::format("value = {}", text));
    if (table.size() != 1) return std::nullopt;
    return toml_to_json(*table.get("value"), "the value");
  } catch (const toml::parse_error&) {
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

const Setting& known_setting(std::string_view key, std::string_view where) {
  if (const Setting* setting = find_setting(key)) return *setting;
  std::vector<std::string> keys = {"extends", "hardware", "hardware_rules"};
  std::erase(keys, key);  // these three are not taken everywhere
  for (const Setting* setting : all_settings()) keys.emplace_back(setting->key);
  const std::string hint = suggest_setting(key, keys);
  fail_input("{}: unknown key '{}'{}", where, key, hint.empty() ? "; 'shoal train --help' lists them" : hint);
}

}  // namespace shoal
