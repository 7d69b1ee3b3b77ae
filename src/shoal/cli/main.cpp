#include <string>
#include <vector>

#include "shoal/cli/commands.h"
#include "shoal/cli/signals.h"

int main(int argc, char** argv) {
  shoal::exit_on_signals();
  shoal::Console console;
  return shoal::exit_status_of(
      [&] { return shoal::run_command_line(std::vector<std::string>(argv + 1, argv + argc), console); },
      console);
}
