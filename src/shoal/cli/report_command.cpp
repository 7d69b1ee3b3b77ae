#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/cli/commands.h"
#include "shoal/jobs/compare_runs.h"

namespace shoal {

int report_command(const Arguments& arguments, Console& console) {
  if (arguments.runs.empty()) fail_input("no run given; name the --out folder of 'shoal train'");
  write_report(arguments.runs, arguments.page, console);
  if (arguments.json) {
    Stream::output().write_json({{"report", arguments.page.string()}, {"runs", arguments.runs.size()}});
  } else {
    Stream::output().write_foreign(arguments.page.string() + "\n");
  }
  return 0;
}

}  // namespace shoal
