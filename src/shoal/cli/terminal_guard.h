// Hands the terminal back as it was found, however the process ends or is suspended.
#pragma once

namespace shoal {

// While it lives, the terminal on standard input marks pasted text, and its mode may be changed at will.
// Signals still do what they did when it was made. Only one may live at a time.
class TerminalGuard {
 public:
  TerminalGuard();
  ~TerminalGuard();
  TerminalGuard(const TerminalGuard&) = delete;
  TerminalGuard& operator=(const TerminalGuard&) = delete;

  // Whether the process has been suspended since the last call, so that a shell has written to the screen.
  static bool take_resumption();
};

}  // namespace shoal
