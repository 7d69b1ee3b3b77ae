#include "shoal/cli/wandb_link.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "shoal/base/error.h"
#include "shoal/base/json.h"

namespace shoal {
namespace {

// In a session of its own, so that it outlasts a Ctrl-C, and with nothing on our standard output.
pid_t spawn_wandb_client(std::string python, int input) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  std::string flags = "-Pm";  // -P keeps the working folder's modules out
  std::string module = "shoal._wandb_pipe";
  std::array<char*, 4> words = {python.data(), flags.data(), module.data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawn(&child, python.c_str(), &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  ::close(input);
  if (error != 0) fail("--log wandb: cannot run {}: {}", python, std::strerror(error));
  return child;
}

// Nothing if the other end closes first.
std::optional<std::string> receive_line(int socket) {
  std::string line;
  for (char byte = 0;;) {
    const ssize_t count = ::read(socket, &byte, 1);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return std::nullopt;
    if (byte == '\n') return line;
    line += byte;
  }
}

}  // namespace

WandbLink::WandbLink(Reporter& reporter) : reporter_(reporter) {
  const char* python = std::getenv("SHOAL_PYTHON");
  if (python == nullptr)
    fail_input(
        "--log wandb needs the command that pip installs; in shoal's source, run: pip install '.[wandb]'");
  python_ = python;
}

WandbLink::~WandbLink() {
  socket_.close();
  while (client_ > 0 && ::waitpid(client_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void WandbLink::show(const RunAtRest& rest) {
  if (client_ == 0) start(*rest.recipe);
  if (rest.record) send(metrics_line(*rest.record));
  if (std::optional<ValidationRecord> figures = rest.validation) {
    figures->answers.clear();  // the data stays on this machine
    send(metrics_line(*figures));
  }
}

void WandbLink::start(const Recipe& recipe) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("--log wandb: cannot make a socket: {}", std::strerror(errno));
  socket_ = Descriptor(ends[0]);
  client_ = spawn_wandb_client(python_, ends[1]);
  send(settings_json(recipe) + "\n");
  const std::string refusal = receive_line(socket_.number()).value_or("the client ended as it started");
  if (!refusal.empty()) fail_input("--log wandb: {}", refusal);
}

void WandbLink::send(std::string_view line) {
  while (!is_lost_ && !line.empty()) {
    const ssize_t count = ::send(socket_.number(), line.data(), line.size(), MSG_NOSIGNAL);
    if (count >= 0) line.remove_prefix(count);
    if (count >= 0 || errno == EINTR) continue;
    is_lost_ = true;
    reporter_.warn("the Weights & Biases client has ended; the metrics still go to the run's folder");
  }
}

}  // namespace shoal
