#include "shoal/base/json.h"
#include "shoal/base/wording.h"
#include "shoal/cli/commands.h"
#include "shoal/cli/signals.h"
#include "shoal/jobs/serve.h"

namespace shoal {

int serve_command(const Arguments& arguments, Console& console) {
  ModelServer server(load_recipe(arguments.recipe), console, arguments.launched);
  console.end_progress();
  const StopRequest& stop = stop_on_signals("\nPress Ctrl-C again to quit at once.\n");
  const std::string text =
      fmt::format("Serving {0}\n  Chat page      {1}/\n  OpenAI API     {1}/v1\n  Anthropic API  {1}\n",
                  comma_list(server.names()), server.url());
  Stream::output().write_result(arguments.json, {{"url", server.url()}, {"models", server.names()}}, text);
  server.run(stop.is_made);
  return exit_status_after(stop.signal);
}

}  // namespace shoal
