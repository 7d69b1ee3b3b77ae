// From the words of a command line to a command's Arguments.
#pragma once

#include "shoal/cli/commands.h"

namespace shoal {

// Gives nothing after printing the help, if that was asked for. Throws InputError for a usage error.
std::optional<Arguments> parse_arguments(const Command& command, std::span<const std::string> words);

std::string command_help(const Command& command);

// Overwrites a cluster key among the program's own arguments, which every user can see in the process list.
void hide_cluster_key(std::span<char*> words);

}  // namespace shoal
