#include "shoal/cli/signals.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <string_view>

namespace shoal {
namespace {

// `timeout` and some launchers signal both the process and its group. That is one request, not two.
constexpr int64_t kEchoMilliseconds = 200;

// A signal handler can reach nothing but globals.
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
StopRequest stop_request;
std::atomic<const char*> stop_notice = "";
std::atomic<int64_t> first_signal_time = 0;
std::atomic<int> noted_signal = 0;
std::atomic<bool> is_interrupted = false;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

void say_from_handler(std::string_view text) {
  const int saved_errno = errno;
  if (isatty(STDERR_FILENO) == 1) {
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
  }
  errno = saved_errno;
}

void exit_at_once(int signal) {
  say_from_handler("\n");
  _exit(exit_status_after(signal));
}

void request_stop(int signal) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  if (int64_t first = 0; first_signal_time.compare_exchange_strong(first, now)) {
    stop_request.signal = signal;
    stop_request.is_made = true;
    say_from_handler(stop_notice.load());
  } else if (now - first > kEchoMilliseconds && signal != SIGHUP) {
    exit_at_once(signal);
  }
}

void handle_signal(int signal, void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

}  // namespace

void exit_on_signals() {
  handle_signal(SIGINT, exit_at_once);
  handle_signal(SIGTERM, exit_at_once);
  handle_signal(SIGPIPE, SIG_IGN);
  handle_signal(SIGXFSZ, SIG_IGN);  // a file over the size limit is then an error that names it
}

const StopRequest& stop_on_signals(const char* notice) {
  stop_notice = notice;
  handle_signal(SIGINT, request_stop);
  handle_signal(SIGTERM, request_stop);
  struct sigaction hang_up = {};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) handle_signal(SIGHUP, request_stop);
  return stop_request;
}

std::atomic<bool>& catch_interruptions() {
  handle_signal(SIGINT, [](int) { is_interrupted = true; });
  return is_interrupted;
}

void note_signal(int signal) { noted_signal = signal; }

const std::atomic<int>& only_note_signals() {
  handle_signal(SIGINT, note_signal);
  handle_signal(SIGTERM, note_signal);
  return noted_signal;
}

bool ask_to_stop(int signal) {
  struct sigaction current = {};
  sigaction(SIGTERM, nullptr, &current);
  if (current.sa_handler != request_stop) return false;
  stop_request.signal = signal;
  stop_request.is_made = true;
  return true;
}

}  // namespace shoal
