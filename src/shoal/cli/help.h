// The text of `shoal COMMAND --help`.
#pragma once

#include "shoal/cli/commands.h"

namespace shoal {

// For standard output: the usage and example, the positionals and everyday flags, and then the others.
std::string command_help(const Command& command);

}  // namespace shoal
