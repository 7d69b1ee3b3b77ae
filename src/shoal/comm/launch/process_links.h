// Links between the processes that a launcher started.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "shoal/base/system.h"
#include "shoal/comm/launch/rendezvous.h"
#include "shoal/comm/links.h"
#include "shoal/comm/wire.h"

namespace shoal {

// Where a launched rank runs.
struct RankPlace {
  std::string host;     // its name
  std::string address;  // that carries its tensors
  int64_t process = 0;
  std::string machine;    // equal for ranks under one kernel, whatever their containers are called
  std::vector<int> cpus;  // that it may run on, in order

  static RankPlace of_this_process(std::string address) {
    RankPlace place{host_name(), std::move(address), getpid(), host_name()};
    std::ifstream("/proc/sys/kernel/random/boot_id") >> place.machine;
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed)) place.cpus.push_back(cpu);
    }
    return place;
  }

  static RankPlace read(WireReader& reader) {
    return {std::string(reader.bytes()), std::string(reader.bytes()), reader.get<int64_t>(),
            std::string(reader.bytes()), reader.list<int>()};
  }

  void write(WireWriter& writer) const { writer.put(host).put(address).put(process).put(machine).put(cpus); }

  bool shares_cores_with(const RankPlace& other) const {
    return machine == other.machine && std::ranges::find_first_of(cpus, other.cpus) != cpus.end();
  }
};

// Why the job is over. The first that any rank learns of is passed on to all.
struct Ending {
  int rank = 0;
  int status = 1;       // for the processes to exit with
  std::string message;  // names the rank; empty if it ended the job in order
};

// What carries the messages; see pairs.h.
enum class RankTransport : uint8_t { loopback, tls, gloo };

struct ProcessOptions {
  MeetingTerms meeting;
  bool trusts_network = false;  // then ranks on several hosts use Gloo; all must say the same
  // A rank that is silent for this long is lost. Time for which this process was stopped does not count.
  double silent_seconds = 120;
  std::function<void(int signal)> on_signal;  // for rank 0, on a thread of the links; see pass_on_signal
};

// A thread of their own answers for the rank while it computes, so a step may take any time.
// When rank 0 abandons them, the others are told only after a moment, so that it can first say why and end().
class ProcessLinks : public Links {
 public:
  // By rank.
  virtual const std::vector<RankPlace>& places() const = 0;
  virtual RankTransport transport() const = 0;

  // Lets rank 0 know that this process was signalled.
  virtual void pass_on_signal(int signal) = 0;

  // Ends the job in order, unless it is over already, which breaks every rank's links. Waits a few seconds at
  // most for the others to have heard.
  virtual void end(int status) = 0;
  // Nothing if the job is still on after that long.
  virtual std::optional<Ending> wait_for_ending(double seconds) = 0;

 protected:
  using Links::Links;
};

// Waits for all the ranks. Once it returns, this process listens on no port.
std::shared_ptr<ProcessLinks> link_processes(const LaunchEnvironment& launch, ProcessOptions options);

}  // namespace shoal
