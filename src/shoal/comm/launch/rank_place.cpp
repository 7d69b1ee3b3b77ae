#include "shoal/comm/launch/rank_place.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <fstream>

namespace shoal {

RankPlace RankPlace::of_this_process(std::string address) {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  RankPlace place{name.data(), std::move(address), getpid(), name.data()};
  std::ifstream("/proc/sys/kernel/random/boot_id") >> place.machine;
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) place.cpus.push_back(cpu);
  }
  return place;
}

RankPlace RankPlace::read(WireReader& reader) {
  return {std::string(reader.bytes()), std::string(reader.bytes()), reader.get<int64_t>(),
          std::string(reader.bytes()), reader.list<int>()};
}

void RankPlace::write(WireWriter& writer) const {
  writer.put(host).put(address).put(process).put(machine).put(cpus);
}

bool RankPlace::shares_cores_with(const RankPlace& other) const {
  return machine == other.machine && std::ranges::find_first_of(cpus, other.cpus) != cpus.end();
}

}  // namespace shoal
