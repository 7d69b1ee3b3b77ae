// What torchrun, mpirun and srun tell a process about its job.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "shoal/base/system.h"

namespace shoal {

struct LaunchEnvironment {
  // How the others learn where rank 0 listens.
  enum class Meeting : uint8_t {
    fixed,        // on `hosts`, at `port`
    torch_store,  // on `hosts`, at a port that it leaves in the store of torchrun's agent: `agent_hosts`,
                  // `port`
    pmi,          // where it says through the launcher, on the socket `pmi_socket`
  };

  int rank = 0;
  int size = 1;
  std::string job;  // tells its ranks from another job's, as far as the launcher allows
  Meeting meeting = Meeting::fixed;
  // Names or addresses of rank 0's host, of which some may be dead. Loopback, if all ranks are on that host.
  std::vector<std::string> hosts;
  std::vector<std::string> agent_hosts;
  uint16_t port = 0;
  int pmi_socket = -1;
  std::string interface;  // GLOO_SOCKET_IFNAME: used between hosts, in place of the one that reaches rank 0
};

// A variable's value, or "" if it is not set.
using Variables = std::function<std::string(const char* name)>;

// Nothing unless this process is one of several that a launcher started. Throws InputError, naming the
// variable, if one is missing or wrong.
std::optional<LaunchEnvironment> read_launch_environment(const Variables& variables = environment_variable);

}  // namespace shoal
