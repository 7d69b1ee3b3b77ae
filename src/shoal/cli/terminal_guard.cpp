#include "shoal/cli/terminal_guard.h"

#include <termios.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <string_view>

#include "shoal/cli/terminal.h"

namespace shoal {
namespace {

constexpr std::string_view kMarkPastes = "\x1b[?2004h";
constexpr std::string_view kUnmarkPastes = "\x1b[?2004l";
constexpr std::array kLeavingSignals = {SIGHUP, SIGQUIT, SIGTERM, SIGTSTP, SIGABRT, SIGSEGV, SIGBUS,
                                        SIGILL, SIGFPE,  SIGXCPU, SIGALRM, SIGUSR1, SIGUSR2};

// A signal handler can reach nothing but globals.
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
termios found_mode;
int guarded_screen = -1;
std::array<struct sigaction, NSIG> found_actions;
std::atomic<bool> has_resumed = false;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

void set_terminal(const termios& mode, std::string_view pastes) {
  tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  [[maybe_unused]] const ssize_t written = write(guarded_screen, pastes.data(), pastes.size());
}

void leave_terminal(int signal) {
  const int saved_errno = errno;
  termios ours{};
  tcgetattr(STDIN_FILENO, &ours);
  // A job in the background has handed it back already, and would be stopped for touching it.
  const pid_t foreground = tcgetpgrp(STDIN_FILENO);
  if (foreground <= 0 || foreground == getpgrp()) set_terminal(found_mode, kUnmarkPastes);
  struct sigaction this_handler = {};
  sigaction(signal, &found_actions[signal], &this_handler);
  raise(signal);
  sigaction(signal, &this_handler, nullptr);
  set_terminal(ours, kMarkPastes);
  has_resumed = true;
  errno = saved_errno;
}

}  // namespace

TerminalGuard::TerminalGuard() {
  guarded_screen = Stream::typist().descriptor();
  tcgetattr(STDIN_FILENO, &found_mode);
  struct sigaction action = {};
  action.sa_handler = leave_terminal;
  action.sa_flags = SA_RESTART | SA_NODEFER;
  for (const int signal : kLeavingSignals) {
    sigaction(signal, nullptr, &found_actions[signal]);
    if (found_actions[signal].sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);
  }
  set_terminal(found_mode, kMarkPastes);
}

TerminalGuard::~TerminalGuard() {
  set_terminal(found_mode, kUnmarkPastes);
  for (const int signal : kLeavingSignals) sigaction(signal, &found_actions[signal], nullptr);
}

bool TerminalGuard::take_resumption() { return has_resumed.exchange(false); }

}  // namespace shoal
