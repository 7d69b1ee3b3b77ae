#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/cli/commands.h"
#include "shoal/cli/signals.h"
#include "shoal/export/export.h"

namespace shoal {

int export_command(const Arguments& arguments, Console& console) {
  const Recipe recipe = load_recipe(arguments.recipe);
  Export job(recipe, arguments.exported, console);
  const StopRequest& stop = stop_on_signals("\nStopping.\n");
  const std::optional<uint64_t> bytes = job.write(real_file_system(), stop.is_made);
  console.end_progress();
  if (!bytes) return exit_status_after(stop.signal);
  const std::string out = arguments.exported.string();
  if (arguments.json) {
    const Rounding& rounding = job.rounding();
    const std::optional<double> lost = rounding.change_lost();
    Json agreement;
    if (const std::optional<Agreement>& found = job.agreement())
      agreement = {{"tokens", found->tokens},
                   {"same_choice", found->same_choice},
                   {"kl_divergence", found->kl_divergence}};
    Stream::output().write_json({{"out", out},
                                 {"format", recipe.format},
                                 {"bytes", *bytes},
                                 {"type", rounding.type},
                                 {"change_lost", lost ? Json(*lost) : Json()},
                                 {"rounding_error", rounding.relative_error()},
                                 {"agreement", agreement}});
    return 0;
  }
  console.info(fmt::format("Wrote {}", human_bytes(*bytes)));
  Stream::output().write_foreign(out + "\n");
  return 0;
}

}  // namespace shoal
