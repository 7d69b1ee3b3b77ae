#include <cmath>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/cli/commands.h"
#include "shoal/report/series.h"

namespace shoal {
namespace {

std::string shown_score(const Json& value) {
  if (value.is_number_integer()) return with_commas(value);
  if (value.is_object()) return "in the output of --json";
  return value.is_null() || std::isnan(value.get<double>()) ? "undefined"
                                                            : fmt::format("{:.4f}", value.get<double>());
}

}  // namespace

int score_command(const Arguments& arguments, Console& console) {
  const Json scores = score_files(arguments.score, console);
  if (arguments.json) {
    Stream::output().write_json(scores);
  } else {
    for (const auto& [name, value] : scores.items())
      Stream::output().write(fmt::format("{:<31}{}\n", name, shown_score(value)));
  }
  return 0;
}

}  // namespace shoal
