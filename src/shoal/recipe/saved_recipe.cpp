// The recipe of a run folder: writing it, and holding a resume to it.
#include <fmt/format.h>

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/recipe/recipe.h"
#include "shoal/recipe/recipe_file.h"

namespace shoal {
namespace {

std::string toml_text(const std::string& text) {
  // JSON's escapes are TOML's too, but JSON leaves DEL bare.
  const std::string quoted = dump_json(text);
  if (Json::parse(quoted) != text) {
    return fmt::format("{{ bytes = [{}] }}", fmt::join(std::vector<uint8_t>(text.begin(), text.end()), ", "));
  }
  std::string escaped;
  for (const char letter : quoted) escaped += letter == '\x7f' ? "\\u007f" : std::string(1, letter);
  return escaped;
}

std::string toml_key(const std::string& key) {
  const auto is_bare = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  return !key.empty() && std::ranges::all_of(key, is_bare) ? key : toml_text(key);
}

std::string toml_value(const Json& value) {
  if (value.is_string()) return toml_text(value.get<std::string>());
  if (!value.is_structured()) return dump_json(value);
  std::vector<std::string> items;
  for (const auto& [key, item] : value.items()) {
    items.push_back((value.is_object() ? toml_key(key) + " = " : "") + toml_value(item));
  }
  if (value.is_array()) return fmt::format("[{}]", fmt::join(items, ", "));
  return fmt::format("{{ {} }}", fmt::join(items, ", "));
}

// TOML has no null, and no integer of 2^63 or more.
bool fits_toml(const Json& value) {
  if (value.is_structured()) return std::ranges::all_of(value, fits_toml);
  return !value.is_null() && (!value.is_number_unsigned() || value.get<uint64_t>() <= INT64_MAX);
}

std::string config_toml(const std::string& text) {
  const Json config = parse_json(text, "config");
  bool as_table = fits_toml(config);
  std::string table = "\n[config]\n";
  for (const auto& [key, item] : config.items()) {
    as_table = as_table && find_setting(key) == nullptr;
    table += fmt::format("{} = {}\n", toml_key(key), toml_value(item));
  }
  return as_table ? table : fmt::format("\nconfig = {}\n", toml_text(text));
}

// Without what does not matter: the working folder, and the order of names.
Json comparable_value(const Setting& setting, const Recipe& recipe) {
  Json value = setting.anchored(setting.get(recipe), ".");
  if (value.is_array() && value.front().is_string())
    std::ranges::sort(value.get_ref<Json::array_t&>(), std::less());
  return value;
}

// A run may record "org/name" as "org/name@revision", and "RUN" as "RUN@120".
bool pins_model(const Setting& setting, const Json& saved, const Json& asked) {
  return setting.accepts.text == Accepts::Text::model && saved.is_string() && asked.is_string() &&
         saved.get<std::string>().starts_with(asked.get<std::string>() + "@");
}

// A folder or file of the same name elsewhere stands in only for one that is gone.
bool has_moved(const Setting& setting, const Json& saved, const Json& asked) {
  const Accepts::Text kind = setting.accepts.text;
  if ((kind != Accepts::Text::model && kind != Accepts::Text::path) || !saved.is_string()) return false;
  const Path before = saved.get<std::string>();
  const Path now = asked.get<std::string>();
  const std::string name = before.filename();
  std::error_code ignored;
  return before.is_absolute() && now.is_absolute() && now.filename() == name &&
         !std::filesystem::exists(before, ignored) &&
         !std::filesystem::exists(before.parent_path() / name.substr(0, name.rfind('@')), ignored);
}

// Where a run needs such a model again, it checks that the weights are the same.
bool names_its_checkpoint(const Setting& setting, const Json& saved, const Json& asked) {
  const Json& pinned = asked;
  const Json& whole = saved;
  return pins_model(setting, pinned, whole) && Path(whole.get<std::string>()).is_absolute();
}

bool may_replace(const Setting& setting, const Json& saved, const Json& asked) {
  return saved == asked || names_its_checkpoint(setting, saved, asked) ||
         setting.on_resume == OnResume::may_change || has_moved(setting, saved, asked) ||
         (setting.on_resume == OnResume::may_grow &&
          (saved.is_null() || (!saved.is_string() && saved < asked)));
}

}  // namespace

std::string to_toml(const Recipe& recipe) {
  std::string text = fmt::format(
      "# Every setting of this run. To repeat it: shoal train --recipe THIS_FILE --out NEW_FOLDER\n"
      "format_version = {}\n",
      kRecipeFormatVersion);
  for (const SettingGroup& group : setting_groups()) {
    std::string lines;
    for (const Setting& setting : group.settings) {
      const Json value = setting.anchored(setting.get(recipe), ".");
      const bool is_config = setting.accepts.text == Accepts::Text::json;
      if (value.is_null() || is_config || (setting.commands & kTrainCommand) == 0) continue;
      lines += fmt::format("{} = {}\n", setting.key, toml_value(value));
    }
    if (!lines.empty()) text += fmt::format("\n# {}\n{}", group.title, lines);
  }
  return recipe.config.empty() ? text : text + config_toml(recipe.config);
}

Recipe resume_recipe(const Recipe& saved, const Recipe& asked) {
  // A run's folder may come from anyone.
  const auto is_program = [](const std::string& spec) { return spec.starts_with("command:"); };
  if (const auto program = std::ranges::find_if(saved.reward, is_program);
      program != saved.reward.end() && asked.reward.empty()) {
    fail_input(
        "cannot resume {}: its reward is {}, and a program is run only if you name it. Give every --reward "
        "again.",
        asked.out.string(), dump_json(*program));
  }
  Recipe resumed = asked;
  std::vector<std::string> refused;
  for (const Setting* setting : all_settings()) {
    if (setting->on_resume == OnResume::afresh) continue;
    const Json before = comparable_value(*setting, saved);
    const Json now = comparable_value(*setting, asked);
    const bool is_checked_by_content = setting->key == "base" && saved.lora > 0;
    if (now.is_null() || pins_model(*setting, before, now)) {
      std::visit([&](auto field) { resumed.*field = saved.*field; }, setting->member);
      resumed.origins.chosen.emplace_back(setting->key);
    } else if (!is_checked_by_content && !may_replace(*setting, before, now)) {
      refused.push_back(fmt::format("{} ({}) was {} and is now {}", setting->key, flag_name(setting->key),
                                    before.is_null() ? "not set" : dump_json(before), dump_json(now)));
    }
  }
  if (!refused.empty()) {
    fail_input("cannot resume {}: {}.\nRestore the first value, or start a new run with another --out.",
               asked.out.string(), fmt::join(refused, "; "));
  }
  if (!asked.steps && asked.epochs && asked.epochs != saved.epochs) resumed.steps.reset();
  return resumed;
}

}  // namespace shoal
