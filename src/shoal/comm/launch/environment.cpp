#include "shoal/comm/launch/environment.h"

#include <algorithm>
#include <array>

#include "shoal/base/error.h"
#include "shoal/base/hash.h"
#include "shoal/base/strings.h"

namespace shoal {
namespace {

struct LauncherVariables {
  const char *rank, *size, *local_size;
  std::array<const char*, 2> job;
};

// Innermost first: srun may start mpirun's daemons, and either may start torchrun.
// A batch script has SLURM_PROCID and SLURM_NTASKS too, but only srun sets the step's variables.
constexpr auto kLaunchers = std::to_array<LauncherVariables>({
    {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", {"PMI_JOBID", "MASTER_PORT"}},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
});

// Below the ports that Linux gives to outgoing connections.
constexpr uint16_t kFirstJobPort = 20000;
constexpr uint16_t kJobPorts = 12000;

int number_in(const Variables& variables, const char* name, int least, int most) {
  const std::string text = variables(name);
  const std::optional<int> value = parse_number<int>(text);
  if (!value || value < least || value > most)
    fail_input("{} is '{}' but must be a number from {} to {}", name, text, least, most);
  return *value;
}

// "rack[1-2]n[07,09],x" starts with rack1n07.
std::string first_slurm_host(std::string_view list) {
  std::string host;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    host += list.substr(at + 1, list.find_first_of("-,]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return host;
}

// mpirun's own addresses, from "123.0;tcp://10.0.0.1,10.1.0.1:4000;...". Rank 0 usually runs beside it.
std::vector<std::string> mpirun_addresses(const std::string& uri) {
  constexpr std::string_view kScheme = "tcp://";
  const size_t scheme = uri.find(kScheme);
  if (scheme == std::string::npos) return {};
  const size_t first = scheme + kScheme.size();
  return split_at(uri.substr(first, uri.find(':', first) - first), ',');
}

std::vector<std::string> leader_hosts(const Variables& variables, const LauncherVariables& launcher) {
  if (variables(launcher.local_size) == variables(launcher.size)) return {"127.0.0.1"};
  if (const std::string named = variables("MASTER_ADDR"); !named.empty()) return split_at(named, ',');
  if (const std::string nodes = variables("SLURM_STEP_NODELIST");
      !nodes.empty() && variables("SLURM_STEP_NUM_TASKS") == variables(launcher.size)) {
    return {first_slurm_host(nodes)};
  }
  return mpirun_addresses(variables("OMPI_MCA_orte_hnp_uri"));
}

LaunchEnvironment read_launcher(const Variables& variables, const LauncherVariables& launcher, int size) {
  LaunchEnvironment launch{.rank = number_in(variables, launcher.rank, 0, size - 1),
                           .size = size,
                           .job = variables(launcher.job[0]) + "/" + variables(launcher.job[1]),
                           .hosts = leader_hosts(variables, launcher),
                           .interface = variables("GLOO_SOCKET_IFNAME")};
  const bool has_port = !variables("MASTER_PORT").empty();
  if (!has_port && !variables("PMI_FD").empty() && variables("PMI_SIZE") == variables(launcher.size)) {
    launch.meeting = LaunchEnvironment::Meeting::pmi;
    launch.pmi_socket = number_in(variables, "PMI_FD", 0, INT32_MAX);
    return launch;
  }
  if (launch.hosts.empty() || (!has_port && launch.job == "/")) {
    fail_input("{} is {}, so set MASTER_ADDR to rank 0's host and MASTER_PORT to a free port there",
               launcher.size, size);
  }
  launch.port = has_port ? number_in(variables, "MASTER_PORT", 1, UINT16_MAX)
                         : kFirstJobPort + checksum(launch.job) % kJobPorts;
  if (variables("TORCHELASTIC_USE_AGENT_STORE") == "True") {
    launch.meeting = LaunchEnvironment::Meeting::torch_store;
    launch.agent_hosts = split_at(variables("MASTER_ADDR"), ',');
  }
  return launch;
}

}  // namespace

std::optional<LaunchEnvironment> read_launch_environment(const Variables& variables) {
  for (const LauncherVariables& launcher : kLaunchers) {
    if (variables(launcher.rank).empty() || variables(launcher.size).empty()) continue;
    const int size = number_in(variables, launcher.size, 1, UINT16_MAX);
    if (size == 1) break;
    return read_launcher(variables, launcher, size);
  }
  return std::nullopt;
}

}  // namespace shoal
