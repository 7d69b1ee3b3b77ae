#include <new>
#include <string>
#include <vector>

#include "shoal/base/error.h"
#include "shoal/cli/commands.h"
#include "shoal/cli/signals.h"

int main(int argc, char** argv) {
  shoal::exit_on_signals();
  shoal::Console console;
  try {
    return shoal::run_command_line(std::vector<std::string>(argv + 1, argv + argc), console);
  } catch (const shoal::OutputClosed&) {
    return 0;
  } catch (const shoal::InputError& error) {
    console.error(error.what());
    return 2;
  } catch (const std::bad_alloc&) {
    console.error("out of memory; try a smaller --micro-batch or --seq-len, --lora, or a smaller model");
  } catch (const std::exception& error) {
    console.error(error.what());
  }
  return 1;
}
