// What SIGINT and SIGTERM do.
#pragma once

#include <atomic>

namespace shoal {

constexpr int exit_status_after(int signal) { return 128 + signal; }

// Either signal ends the process at once. A closed pipe becomes a failed write instead of a signal.
void exit_on_signals();

struct StopRequest {
  std::atomic<bool> is_made = false;
  std::atomic<int> signal = 0;
};

// From now on the first signal only makes the request, and a second ends the process.
// A hang-up counts too, unless it is ignored as under nohup. A terminal is shown `notice`, a literal.
const StopRequest& stop_on_signals(
    const char* notice = "\nSaving and stopping. Press Ctrl-C again to quit without saving.\n");

// From now on SIGINT only sets this, however often it comes. Whoever acts on it clears it.
std::atomic<bool>& catch_interruptions();

// Until stop_on_signals, a signal only leaves its number here, as note_signal does at any time.
const std::atomic<int>& only_note_signals();
void note_signal(int signal);

// Makes the request as that signal would, without counting as one. False before stop_on_signals.
bool ask_to_stop(int signal);

}  // namespace shoal
