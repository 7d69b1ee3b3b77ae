// A command whose process is one rank of a launcher's job.
#pragma once

#include "shoal/cli/commands.h"
#include "shoal/comm/launch/environment.h"

namespace shoal {

// Rank 0 runs the command, and the others follow it in silence. Returns the exit status, which is the same
// for all. If another rank is lost, this one names it and exits within seconds, whatever it is doing.
int run_as_rank(const Command& command, Arguments arguments, const LaunchEnvironment& launch,
                Console& console);

}  // namespace shoal
