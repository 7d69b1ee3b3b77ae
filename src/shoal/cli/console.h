// Progress, notes and errors on standard error: bars on a terminal, a plain line now and then in a pipe.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "shoal/base/reporter.h"
#include "shoal/cli/terminal.h"

namespace shoal {

class Console : public Reporter {
 public:
  // NOLINTNEXTLINE(bugprone-exception-escape): only a write to standard output throws
  ~Console() override { end_progress(); }

  void info(std::string_view message) override;
  void warn(std::string_view message) override;
  void progress(const Progress& progress) override;
  void error(std::string_view message);

  // Takes an unfinished bar off the screen. Call it before writing results.
  void end_progress();

 private:
  using Clock = std::chrono::steady_clock;

  struct Task {
    Clock::time_point began;
    int64_t done_at_first = 0;  // a resumed task does not start at 0
    Clock::time_point next_shown;
    bool shown = false;
  };

  void write_line(const std::string& line);
  void draw(std::string bar);
  std::string bar_line(const Progress& progress, const std::string& figures) const;

  Stream stream_ = Stream::errors();
  std::mutex mutex_;
  std::map<std::string, Task> tasks_;
  std::string bar_;  // on the screen now
};

// What `work` returns, or else the status for what it throws, which is reported.
int exit_status_of(const std::function<int()>& work, Console& console);

}  // namespace shoal
