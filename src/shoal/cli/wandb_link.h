// `--log wandb`. The client is Python's, so the metrics go to a process of the Python that installed shoal.
#pragma once

#include <sys/types.h>

#include "shoal/base/reporter.h"
#include "shoal/base/system.h"
#include "shoal/jobs/training/observer.h"

namespace shoal {

class WandbLink {
 public:
  // Throws InputError if this is not the command that pip installs.
  explicit WandbLink(Reporter& reporter);
  // Waits until the client has finished.
  ~WandbLink();

  // The first call starts the client, and throws InputError if it cannot log. Losing it later is a warning.
  void show(const RunAtRest& rest);

 private:
  void start(const Recipe& recipe);
  void send(std::string_view line);

  Reporter& reporter_;
  std::string python_;
  pid_t client_ = 0;
  Descriptor socket_;
  bool is_lost_ = false;
};

}  // namespace shoal
