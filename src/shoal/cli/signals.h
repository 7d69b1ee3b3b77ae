// What SIGINT and SIGTERM do.
#pragma once

#include <atomic>

namespace shoal {

constexpr int exit_status_after(int signal) { return 128 + signal; }

// Either signal ends the process at once. A closed pipe becomes a failed write instead of a signal.
void exit_on_signals();

// From now on the first signal only sets the result to its number, and a second ends the process.
// A hang-up counts too, unless it is ignored as under nohup.
const std::atomic<int>& stop_on_signals();

}  // namespace shoal
