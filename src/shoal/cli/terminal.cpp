#include "shoal/cli/terminal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/system.h"
#include "shoal/cli/printable.h"

namespace shoal {
namespace {

void check_input() {
  if (std::ferror(stdin) == 0) return;
  fail_input("cannot read standard input: {}", std::generic_category().message(errno));
}

}  // namespace

Stream Stream::output() { return Stream(STDOUT_FILENO); }
Stream Stream::errors() { return Stream(STDERR_FILENO); }

Stream Stream::typist() {
  static const int descriptor = [] {
    const char* name = errors().is_terminal() ? nullptr : ttyname(STDIN_FILENO);
    const int opened = name != nullptr ? open(name, O_WRONLY | O_NOCTTY | O_CLOEXEC) : -1;
    return opened >= 0 ? opened : STDERR_FILENO;
  }();
  return Stream(descriptor);
}

Stream::Stream(int descriptor)
    : descriptor_(descriptor),
      is_terminal_(isatty(descriptor) == 1),
      can_redraw_(is_terminal_ && environment_variable("TERM") != "dumb"),
      has_colour_(can_redraw_ && environment_variable("NO_COLOR").empty()) {}

int Stream::columns() const {
  winsize size{};
  return ioctl(descriptor_, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 100;
}

std::string Stream::styled(Style style, std::string_view text) const {
  if (!has_colour_ || text.empty()) return printable(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(style), printable(text));
}

void Stream::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN || errno == EINTR) {
      pollfd writable = {.fd = descriptor_, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (descriptor_ != STDOUT_FILENO) {
      return;
    } else if (errno == EPIPE) {
      throw OutputClosed();
    } else {
      fail("cannot write to standard output: {}", std::generic_category().message(errno));
    }
  }
}

void Stream::write_foreign(std::string_view text) const {
  write(is_terminal_ ? printable(text) : std::string(text));
}

void Stream::write_json(const Json& object) const { write_foreign(dump_json(object) + "\n"); }

void Stream::write_result(bool as_json, const Json& object, std::string_view text) const {
  write_foreign(as_json ? dump_json(object) + "\n" : std::string(text));
}

bool input_is_terminal() { return isatty(STDIN_FILENO) == 1; }

std::string read_input() {
  std::string text;
  while (std::feof(stdin) == 0) text += read_input_block(1 << 16);
  return text;
}

std::string read_input_block(size_t size) {
  std::string block(size, '\0');
  block.resize(std::fread(block.data(), 1, size, stdin));
  check_input();
  return block;
}

std::optional<std::string> read_input_line() {
  std::string line;
  int letter = std::getchar();
  for (; letter != EOF && letter != '\n'; letter = std::getchar()) line += static_cast<char>(letter);
  check_input();
  if (letter == EOF && line.empty()) return std::nullopt;
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

}  // namespace shoal
