#include "shoal/recipe/setting_needs.h"

#include <algorithm>
#include <functional>
#include <map>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/checkpoints/run_folder.h"
#include "shoal/recipe/needs_table.h"
#include "shoal/recipe/settings.h"

namespace shoal {
namespace {

// The first that the key misses, or nothing.
std::string missed_need(Unmet kind, const JobInQuestion& job, std::string_view key) {
  for (const SettingNeed& need : setting_needs()) {
    const bool covers = fmt::format(" {} ", need.keys).find(fmt::format(" {} ", key)) != std::string::npos;
    if (covers && need.unmet == kind && !need.is_met(job)) return std::string(need.when);
  }
  return "";
}

bool lists_key(const std::vector<std::string>& keys, std::string_view key) {
  return std::ranges::find(keys, key) != keys.end();
}

Json given_value(const Setting& setting, const Recipe& recipe) {
  const bool is_provided =
      (setting.key == "data" && recipe.data_rows) || (setting.key == "valid_data" && recipe.valid_rows);
  return is_provided ? Json("rows") : setting.get(recipe);
}

// Turning off what would not have happened is honoured.
bool asks_for_nothing(const Setting& setting, const Recipe& recipe) {
  const Json value = setting.get(recipe);
  const Json usual = setting.get({});
  return value == false || (value == 0 && (usual.is_null() || usual == 0));
}

// The command that began a run must resume it, and a resume may not drop such a value.
bool is_remembered(const Setting& setting, const Recipe& recipe) {
  const Path file = RunPaths{recipe.out}.recipe();
  return setting.on_resume != OnResume::afresh && !recipe.out.empty() && path_exists(file) &&
         setting.get(load_recipe({file})) == setting.get(recipe);
}

// `why_unused` gives the end of "has no effect", or nothing for a setting that has one.
void judge_settings(const Recipe& recipe, bool trains, Reporter& reporter,
                    const std::function<std::string(const Setting&)>& why_unused) {
  std::map<std::string, std::vector<std::string>> named;
  for (const Setting* setting : all_settings()) {
    const Json value = given_value(*setting, recipe);
    const std::string why = value.is_null() ? "" : why_unused(*setting);
    if (why.empty()) continue;
    if (lists_key(recipe.origins.typed, setting->key) && !(trains && is_remembered(*setting, recipe)))
      fail_input("{} ({}) has no effect {}", setting->key, flag_name(setting->key), why);
    if (value != setting->get({}) && !lists_key(recipe.origins.chosen, setting->key))
      named[why].emplace_back(setting->key);
  }
  for (const auto& [why, keys] : named)
    reporter.warn(
        fmt::format("{} {} no effect {}", comma_list(keys), keys.size() == 1 ? "has" : "have", why));
}

}  // namespace

void refuse_conflicts(const Recipe& recipe, const JobOutline& job, const TrainingFacts* facts) {
  for (const std::string& key : setting_keys(job.command)) {
    const Setting& setting = *find_setting(key);
    if (setting.get(recipe) == setting.get({})) continue;
    if (const std::string when = missed_need(Unmet::refused, {job, recipe, facts}, key); !when.empty())
      fail_input("{} ({}) cannot be used {}", key, flag_name(key), when);
  }
}

void check_settings_used(const Recipe& recipe, const JobOutline& job, Reporter& reporter) {
  refuse_conflicts(recipe, job);
  const std::vector<std::string> taken = setting_keys(job.command);
  const JobInQuestion asked{job, recipe};
  judge_settings(recipe, asked.is("train"), reporter, [&](const Setting& setting) {
    if (!lists_key(taken, setting.key)) return fmt::format("on 'shoal {}'", job.command);
    return asks_for_nothing(setting, recipe) ? "" : missed_need(Unmet::ignored, asked, setting.key);
  });
}

void check_settings_used(const Recipe& recipe, const TrainingFacts& facts, Reporter& reporter) {
  refuse_conflicts(recipe, {"train", true}, &facts);
  const JobOutline job{.command = "train", .is_launched = facts.has_replicas};
  judge_settings(recipe, true, reporter, [&](const Setting& setting) {
    const bool is_settled =
        asks_for_nothing(setting, recipe) || !missed_need(Unmet::ignored, {job, recipe}, setting.key).empty();
    return is_settled ? "" : missed_need(Unmet::ignored, {job, recipe, &facts}, setting.key);
  });
}

Recipe recipe_for_job(Recipe recipe, const JobOutline& job, Reporter* reporter) {
  // Scoring has no steps, so its batch is what it holds at once.
  const bool is_open = !recipe.micro_batch || !lists_key(recipe.origins.typed, "micro_batch");
  if (job.command == "eval" && lists_key(recipe.origins.typed, "batch_size") && is_open)
    recipe.micro_batch = recipe.batch_size;
  Reporter silent;
  check_settings_used(recipe, job, reporter != nullptr ? *reporter : silent);
  if (job.command != "node") recipe.join.reset();  // a job shows its settings to callbacks and loggers
  return recipe;
}

void mark_typed(Recipe& recipe, std::string_view json) {
  recipe.origins.typed.clear();
  const Json values = parse_json(json, "the settings");
  for (const auto& [key, value] : values.items()) {
    if (const Setting* setting = find_setting(key)) note_typed(*setting, value, recipe.origins);
  }
}

void mark_chosen(Recipe& recipe) {
  recipe.origins = {};
  for (const Setting* setting : all_settings()) {
    if (setting->is_chosen_by_run()) recipe.origins.chosen.emplace_back(setting->key);
  }
}

}  // namespace shoal
