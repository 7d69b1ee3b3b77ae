#include <algorithm>
#include <cmath>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/cli/commands.h"
#include "shoal/cli/printable.h"
#include "shoal/report/series.h"

namespace shoal {
namespace {

std::string shown_score(const Json& value) {
  if (value.is_number_integer()) return with_commas(value);
  if (value.is_object()) return "in the output of --json";
  return value.is_null() || std::isnan(value.get<double>()) ? "undefined"
                                                            : fmt::format("{:.4f}", value.get<double>());
}

// A line for each figure, and a column for each file.
std::string score_table(const Json& files) {
  std::vector<std::string> lines = {fmt::format("{:<29}", "")};
  for (const auto& [name, value] : files.front().items()) lines.push_back(fmt::format("{:<29}", name));
  for (const auto& [file, scores] : files.items()) {
    std::vector<std::string> cells = {printable(file)};
    for (const Json& value : scores) cells.push_back(shown_score(value));
    const size_t width = std::ranges::max(cells, {}, &std::string::size).size();
    for (size_t i = 0; i < lines.size(); ++i) lines[i] += fmt::format("  {:<{}}", cells.at(i), width);
  }
  if (files.size() == 1) lines.erase(lines.begin());
  std::string table;
  for (const std::string& line : lines) table += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  return table;
}

}  // namespace

int score_command(const Arguments& arguments, Console& console) {
  const Json files = score_files(arguments.score, console);
  if (arguments.json) {
    Stream::output().write_json(files.size() == 1 ? files.front() : Json{{"files", files}});
  } else {
    Stream::output().write(score_table(files));
  }
  return 0;
}

}  // namespace shoal
