#include "shoal/jobs/compare_runs.h"

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/recipe/settings.h"
#include "shoal/report/page.h"

namespace shoal {
namespace {

std::string shown_setting(const Json& value) {
  if (value.is_null()) return "";
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  return value.is_array() && value.size() == 1 ? shown_setting(value.front()) : dump_json(value);
}

Pairs shown_settings(const Recipe& recipe) {
  Pairs shown;
  for (const Setting* setting : all_settings()) {
    if ((setting->commands & kTrainCommand) == 0 || setting->key == "out" || setting->key == "config")
      continue;
    shown.emplace_back(setting->key, shown_setting(setting->get(recipe)));
  }
  const Json config = recipe.config.empty() ? Json::object() : parse_json(recipe.config, "config");
  for (const auto& [key, value] : config.items()) shown.emplace_back("config." + key, shown_setting(value));
  return shown;
}

ReportedRun reported_run(const RunPaths& paths, Reporter& reporter) {
  std::error_code ignored;
  const bool has_metrics = std::filesystem::exists(paths.metrics(), ignored);
  const bool has_recipe = std::filesystem::exists(paths.recipe(), ignored);
  if (!has_metrics && !has_recipe) {
    fail_input("{} is not a run: it has no metrics.jsonl; name the --out folder of 'shoal train'",
               paths.root.string());
  }
  ReportedRun run = {.name = paths.root.string(),
                     .finished = std::filesystem::exists(paths.model(), ignored)};
  if (has_metrics) run.metrics = read_metrics(paths.metrics());
  try {
    if (has_recipe) run.settings = shown_settings(load_recipe({.file = paths.recipe()}));
  } catch (const InputError& error) {
    reporter.warn(fmt::format("the settings of {} are left out: {}", run.name, error.what()));
  }
  return run;
}

bool is_report_or_empty(const Path& file) {
  if (!std::filesystem::is_regular_file(file)) return false;
  const MappedFile mapped(file);
  const std::string_view head = mapped.bytes().substr(0, 512);
  return head.empty() || (head.starts_with("<!doctype html>\n") &&
                          head.find(" · shoal</title>\n<style>") != std::string_view::npos);
}

}  // namespace

void write_report(const std::vector<Path>& runs, const Path& page, Reporter& reporter) {
  std::error_code ignored;
  if (!page.has_filename() || std::filesystem::is_directory(page, ignored)) {
    fail_input("--out {} is a folder; name a file, such as report.html", page.string());
  }
  if (path_exists(page) && !is_report_or_empty(page))
    fail_input("--out {} exists and is not a report; remove it, or name another file", page.string());
  if (!path_exists(page) && std::filesystem::is_symlink(page, ignored))
    fail_input("--out {} is a link that leads nowhere; remove it, or name another file", page.string());
  std::vector<ReportedRun> reported;
  reported.reserve(runs.size());
  for (const Path& run : runs) reported.push_back(reported_run({run}, reporter));
  if (page.has_parent_path()) real_file_system().make_folders(page.parent_path());
  write_atomically(real_file_system(), std::filesystem::weakly_canonical(page), report_page(reported));
}

}  // namespace shoal
