#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/cli/commands.h"
#include "shoal/jobs/compare_runs.h"

namespace shoal {

int report_command(const Arguments& arguments, Console& console) {
  if (arguments.runs.empty()) fail_input("no run given; name the --out folder of 'shoal train'");
  write_report(arguments.runs, arguments.page, console);
  const std::string page = arguments.page.string();
  Stream::output().write_result(arguments.json, {{"report", page}, {"runs", arguments.runs.size()}},
                                page + "\n");
  return 0;
}

}  // namespace shoal
