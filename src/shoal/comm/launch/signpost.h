// How rank 0 tells the others where it listens, under each launcher.
#pragma once

#include <memory>

#include "shoal/comm/launch/environment.h"
#include "shoal/comm/launch/socket.h"

namespace shoal {

struct Contact {
  std::vector<std::string> hosts;
  uint16_t port = 0;
};

class Signpost {
 public:
  virtual ~Signpost() = default;

  // For rank 0: starts to listen, and makes that known.
  virtual Socket open() = 0;
  // For rank 0, once all have come: a restarted job will not be sent to this port.
  virtual void close() {}
  // For the others. Nothing if rank 0 has not said yet.
  virtual std::optional<Contact> read() = 0;
};

// The launcher has until the deadline to answer.
std::unique_ptr<Signpost> make_signpost(const LaunchEnvironment& launch, Deadline deadline);

}  // namespace shoal
