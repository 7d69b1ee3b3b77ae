#include "shoal/score/reward_program.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/tokenizer.hpp>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "shoal/base/files.h"
#include "shoal/base/stopwatch.h"
#include "shoal/base/strings.h"
#include "shoal/base/system.h"

namespace shoal::score {
namespace {

std::vector<std::string> command_words(const std::string& command) {
  if (std::error_code ignored; std::filesystem::is_regular_file(command, ignored))
    return {std::filesystem::absolute(command).string()};
  using Separator = boost::escaped_list_separator<char>;
  std::vector<std::string> words;
  for (const std::string& word : boost::tokenizer<Separator>(command, Separator("", " ", "\"'"))) {
    if (!word.empty()) words.push_back(word);
  }
  if (words.empty()) fail_input("--reward command: names no program");
  return words;
}

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: {}", std::strerror(errno));
    reader = Descriptor(ends[0]);
    writer = Descriptor(ends[1]);
  }

  Descriptor reader, writer;
};

class RewardProgram final : public RewardFunction {
 public:
  RewardProgram(std::string command, double timeout, const std::atomic<bool>& stop)
      : command_(std::move(command)), timeout_(timeout), stop_(stop) {
    std::vector<std::string> words = command_words(command_);
    std::vector<char*> pointers(words.size() + 1);
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, input_.reader.number(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, output_.writer.number(), kOutput);
    // In a group of its own, so that Ctrl-C reaches only the job, which then saves.
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    const int error = posix_spawnp(&child_, pointers[0], &files, &attributes, pointers.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    if (error != 0) {
      fail_input(
          "--reward command:{}: cannot run {}: {}{}", command_, words[0], std::strerror(error),
          error == ENOENT ? "" : "; a script needs a #! line and chmod +x, or its interpreter named first");
    }
    // The input's other end stays open here too, so that writing to a program that has ended raises no
    // SIGPIPE.
    output_.writer.close();
    ::fcntl(input_.writer.number(), F_SETFL, O_NONBLOCK);
  }

  ~RewardProgram() override {
    input_.writer.close();
    wait_for_end();
    ::kill(-child_, SIGKILL);
    while (::waitpid(child_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  RewardProgram(const RewardProgram&) = delete;
  RewardProgram& operator=(const RewardProgram&) = delete;

  std::vector<double> rewards(const std::vector<std::string>& answers) override {
    std::string lines;
    for (const std::string& answer : answers) lines += answer + "\n";
    std::string_view unsent = lines;
    std::vector<double> numbers;
    if (has_answered_ && writes_within(0)) fail_for_surplus();
    double longest_silence = 0;
    for (Stopwatch silence; numbers.size() < answers.size();) {
      if (stop_) throw RewardsStopped();
      if (silence.seconds() > timeout_) {
        fail(
            "the reward program {} wrote no number for {:g} s. It must flush its output after each line; "
            "--reward-timeout allows longer.",
            command_, timeout_);
      }
      const size_t before = numbers.size();
      exchange(unsent);
      take_numbers(numbers);
      if (numbers.size() > before)
        longest_silence = std::max(longest_silence, std::exchange(silence, {}).seconds());
    }
    // One that has written a stray number is still at work on the last answer.
    const bool writes_on =
        !std::exchange(has_answered_, true) && writes_within(std::clamp(2 * longest_silence, 0.05, 5.0));
    if (writes_on || numbers.size() > answers.size() || !unsent.empty()) fail_for_surplus();
    return numbers;
  }

 private:
  static constexpr int kOutput = 1;
  static constexpr size_t kLongestLine = 4096;

  // Answers would get the rewards of others.
  [[noreturn]] void fail_for_surplus() const {
    fail("the reward program {} wrote more numbers than it had read answers", command_);
  }

  bool writes_within(double seconds) const {
    pollfd end = {output_.reader.number(), POLLIN, 0};
    return ::poll(&end, 1, static_cast<int>(1000 * seconds)) > 0 && (end.revents & POLLIN) != 0;
  }

  // Writes and reads what can be without waiting long.
  void exchange(std::string_view& unsent) {
    constexpr int kPollMilliseconds = 50;
    std::array<pollfd, 2> ends = {
        {{output_.reader.number(), POLLIN, 0}, {unsent.empty() ? -1 : input_.writer.number(), POLLOUT, 0}}};
    if (::poll(ends.data(), ends.size(), kPollMilliseconds) <= 0) return;
    if (ends[1].revents != 0)
      unsent.remove_prefix(std::max<ssize_t>(::write(ends[1].fd, unsent.data(), unsent.size()), 0));
    if (ends[0].revents == 0) return;
    std::array<char, kLongestLine> bytes{};
    const ssize_t count = ::read(ends[0].fd, bytes.data(), bytes.size());
    if (count == 0)
      fail("the reward program {} {} before it had written a number for each answer", command_,
           wait_for_end());
    received_.append(bytes.data(), std::max<ssize_t>(count, 0));
  }

  void take_numbers(std::vector<double>& numbers) {
    for (size_t end = 0;
         (end = received_.find('\n')) != std::string::npos || received_.size() > kLongestLine;) {
      const std::string_view line = without_blanks(std::string_view(received_).substr(0, end));
      const std::optional<double> number = parse_number<double>(line.substr(line.starts_with('+') ? 1 : 0));
      if (!number) {
        fail(
            "the reward program {} wrote '{:.80}', which is not a number; anything else belongs on standard "
            "error",
            command_, line);
      }
      numbers.push_back(*number);
      received_.erase(0, end == std::string::npos ? end : end + 1);
    }
  }

  // For a moment at most. It is not reaped, so that its id stays its own. Says how it ended.
  std::string wait_for_end() const {
    constexpr double kGraceSeconds = 1;
    for (const Stopwatch waiting; waiting.seconds() < kGraceSeconds;
         std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
      siginfo_t end{};
      if (::waitid(P_PID, child_, &end, WEXITED | WNOHANG | WNOWAIT) != 0) break;
      if (end.si_pid != 0)
        return fmt::format("{} {}", end.si_code == CLD_EXITED ? "ended with status" : "was ended by signal",
                           end.si_status);
    }
    return "closed its output";
  }

  std::string command_;
  double timeout_;
  const std::atomic<bool>& stop_;
  Pipe input_, output_;
  pid_t child_ = 0;
  std::string received_;
  bool has_answered_ = false;
};

}  // namespace

std::shared_ptr<RewardFunction> start_reward_program(const std::string& command, double timeout,
                                                     const std::atomic<bool>& stop) {
  return std::make_shared<RewardProgram>(command, timeout, stop);
}

}  // namespace shoal::score
