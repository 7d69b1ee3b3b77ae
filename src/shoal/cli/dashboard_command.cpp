#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/cli/commands.h"
#include "shoal/cli/signals.h"
#include "shoal/elastic/cluster_watch.h"
#include "shoal/server/server.h"

namespace shoal {

int dashboard_command(const Arguments& arguments, Console& console) {
  constexpr uint16_t kDashboardPort = 7448;  // not the server's, which may run beside it
  const Recipe recipe = load_recipe(arguments.recipe);
  const bool has_port = recipe.port != Recipe().port || std::ranges::count(recipe.origins.typed, "port") > 0;
  std::optional<cluster::ClusterWatch> watch;
  server::Server server({.is_dashboard = true,
                         .port = has_port ? static_cast<uint16_t>(recipe.port) : kDashboardPort,
                         .cluster = [&] { return watch->view(); }},
                        console);
  watch.emplace(recipe, console);
  const StopRequest& stop = stop_on_signals("\n");
  Stream::output().write_result(arguments.json, {{"url", server.url()}},
                                fmt::format("The dashboard is at {}/\n", server.url()));
  server.run_dashboard(stop.is_made);
  return exit_status_after(stop.signal);
}

}  // namespace shoal
