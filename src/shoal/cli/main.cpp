#include <string>
#include <vector>

#include "shoal/cli/arguments.h"
#include "shoal/cli/commands.h"
#include "shoal/cli/signals.h"

int main(int argc, char** argv) {
  shoal::exit_on_signals();
  shoal::Console console;
  const std::vector<std::string> words(argv + 1, argv + argc);
  shoal::hide_cluster_key({argv + 1, argv + argc});
  return shoal::exit_status_of([&] { return shoal::run_command_line(words, console); }, console);
}
