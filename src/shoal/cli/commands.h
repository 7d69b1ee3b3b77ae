// The commands, a file each.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/cli/console.h"
#include "shoal/jobs/plan.h"
#include "shoal/jobs/score_files.h"
#include "shoal/recipe/recipe.h"
#include "shoal/runtime/deployment.h"

namespace shoal {

// What was typed after the command's name.
struct Arguments {
  RecipeSources recipe;
  bool json = false;
  std::shared_ptr<Deployment> launched;  // the ranks of a launcher, if it started this process
  std::optional<std::string> prompt;     // run
  int64_t show = 3;                      // data
  PlanOptions plan;                      // plan
  ScoreJob score;                        // score
  Path exported;                         // export
  std::vector<Path> runs;                // report
  Path page = "report.html";             // report
  std::string shell;                     // completion
};

struct Command {
  std::string_view name;
  std::string_view usage;
  std::string_view summary;
  std::string_view example;
  unsigned settings = 0;                   // its bit in Setting::commands
  int (*run)(const Arguments&, Console&);  // returns the exit status
  std::string_view everyday;  // the flags that help shows first, without dashes; none if it has few
};

// Does what the words after the program's name ask for, and returns the exit status.
int run_command_line(std::span<const std::string> words, Console& console);

int train_command(const Arguments& arguments, Console& console);
int plan_train_command(const Arguments& arguments, Console& console);
int plan_serve_command(const Arguments& arguments, Console& console);
int eval_command(const Arguments& arguments, Console& console);
int run_command(const Arguments& arguments, Console& console);
int serve_command(const Arguments& arguments, Console& console);
int generate_command(const Arguments& arguments, Console& console);
int score_command(const Arguments& arguments, Console& console);
int export_command(const Arguments& arguments, Console& console);
int data_command(const Arguments& arguments, Console& console);
int tokenize_command(const Arguments& arguments, Console& console);
int devices_command(const Arguments& arguments, Console& console);
int node_command(const Arguments& arguments, Console& console);
int nodes_command(const Arguments& arguments, Console& console);
int dashboard_command(const Arguments& arguments, Console& console);
int report_command(const Arguments& arguments, Console& console);
int completion_command(const Arguments& arguments, Console& console);

}  // namespace shoal
