#include <gtest/gtest.h>

#include <future>
#include <map>

#include "shoal/comm/launch/process_links.h"
#include "shoal/comm/launch/socket.h"
#include "support/errors.h"

namespace shoal::test {
namespace {

using Hosts = std::vector<std::string>;

std::optional<LaunchEnvironment> launched_with(std::map<std::string, std::string> variables) {
  return read_launch_environment([&](const char* name) { return variables[name]; });
}

TEST(LaunchEnvironment, OneProcessOrABatchScriptIsNoLaunch) {
  EXPECT_FALSE(launched_with({}));
  EXPECT_FALSE(launched_with({{"RANK", "3"}}));
  EXPECT_FALSE(launched_with({{"RANK", "0"}, {"WORLD_SIZE", "1"}}));
  EXPECT_FALSE(launched_with({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"SLURM_JOB_ID", "7"}}));
}

TEST(LaunchEnvironment, SlurmNamesTheFirstNodeAndEachStepHasItsOwnPort) {
  const auto step = [](const char* nodes, const char* id) {
    return launched_with({{"SLURM_PROCID", "5"},
                          {"SLURM_STEP_NUM_TASKS", "8"},
                          {"SLURM_STEP_TASKS_PER_NODE", "4(x2)"},
                          {"SLURM_STEP_NODELIST", nodes},
                          {"SLURM_JOB_ID", "7"},
                          {"SLURM_STEP_ID", id}})
        .value();
  };
  EXPECT_EQ(step("a,b", "0").rank, 5);
  EXPECT_EQ(step("gpu-a,gpu-b", "0").hosts, Hosts{"gpu-a"});
  EXPECT_EQ(step("n[007-009,012],m1", "0").hosts, Hosts{"n007"});
  EXPECT_EQ(step("rack[3,4]n[1-2]", "0").hosts, Hosts{"rack3n1"});
  EXPECT_NE(step("a,b", "0").port, step("a,b", "1").port);
}

TEST(LaunchEnvironment, TheInnermostLauncherCounts) {
  const LaunchEnvironment launch =
      launched_with({{"OMPI_COMM_WORLD_RANK", "2"},
                     {"OMPI_COMM_WORLD_SIZE", "4"},
                     {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"},
                     {"PMIX_NAMESPACE", "99"},
                     {"OMPI_MCA_orte_hnp_uri", "98.0;tcp://10.0.0.1,10.1.0.1:4000"},
                     {"SLURM_PROCID", "0"},
                     {"SLURM_STEP_NUM_TASKS", "2"},
                     {"SLURM_STEP_NODELIST", "n[2-3]"}})
          .value();
  EXPECT_EQ(launch.rank, 2);
  EXPECT_EQ(launch.hosts, (Hosts{"10.0.0.1", "10.1.0.1"}));
}

TEST(LaunchEnvironment, AWrongOrMissingVariableIsNamed) {
  EXPECT_INPUT_ERROR(launched_with({{"RANK", "2"}, {"WORLD_SIZE", "2"}}), "RANK is '2'");
  EXPECT_INPUT_ERROR(launched_with({{"RANK", "0"}, {"WORLD_SIZE", "two"}}), "WORLD_SIZE is 'two'");
  EXPECT_INPUT_ERROR(launched_with({{"RANK", "0"}, {"WORLD_SIZE", "2"}}), "set MASTER_ADDR");
  EXPECT_INPUT_ERROR(launched_with({{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "a"}}),
                     "MASTER_PORT");
}

#ifdef SHOAL_HAS_GLOO

// Threads stand in for the processes.
template <class Body>
void on_launched_ranks(int size, const Body& body) {
  const uint16_t port = Socket::listen_as({"127.0.0.1"}, 0).own_port();
  std::vector<std::future<void>> ranks;
  ranks.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    ranks.push_back(std::async(std::launch::async, [=] {
      body(LaunchEnvironment{.rank = rank, .size = size, .hosts = {"127.0.0.1"}, .port = port});
    }));
  }
  for (std::future<void>& rank : ranks) rank.get();
}

TEST(ProcessLinks, MessagesOfAnySizeKeepTheirOrderWithinAChannel) {
  const std::vector<size_t> sizes = {0, 1, 16384, 16385, 3, (size_t{8} << 20) + 1, 5, 6, 7, 8, 9, 70000};
  const auto message = [](size_t size, int from) {
    Message bytes(size, static_cast<char>('a' + from));
    for (size_t at = 0; at < size; at += 1001) bytes[at] = static_cast<char>(at / 7);
    return bytes;
  };
  on_launched_ranks(3, [&](const LaunchEnvironment& launch) {
    const std::shared_ptr<ProcessLinks> links = link_processes(launch, {});
    const int next = (launch.rank + 1) % 3;
    const int last = (launch.rank + 2) % 3;
    for (const size_t size : sizes) links->send(next, Channel::compute, message(size, launch.rank));
    links->send(next, Channel::control, "after");
    EXPECT_EQ(links->receive(last, Channel::control), "after");
    for (const size_t size : sizes)
      EXPECT_TRUE(links->receive(last, Channel::compute) == message(size, last));
    EXPECT_TRUE(links->places()[next].shares_cores_with(links->places()[last]));
    links->send(0, Channel::stages, "done");
    for (int rank = 0; launch.rank == 0 && rank < 3; ++rank) links->receive(rank, Channel::stages);
    if (launch.rank == 0) links->end(7);
    EXPECT_EQ(links->wait_for_ending(60).value().status, 7);
  });
}

TEST(ProcessLinks, AllHearWhyARankGaveUp) {
  on_launched_ranks(3, [](const LaunchEnvironment& launch) {
    const std::shared_ptr<ProcessLinks> links = link_processes(launch, {});
    if (launch.rank == 2) links->abandon("rank 2: no room");
    try {
      links->receive(1, Channel::compute);
      ADD_FAILURE();
    } catch (const RankLost& lost) {
      EXPECT_EQ(lost.rank(), 2);
      EXPECT_STREQ(lost.what(), "rank 2: no room");
    }
  });
}

TEST(ProcessLinks, RanksThatAreMissingOrRunSomethingElseAreNamedToAll) {
  on_launched_ranks(4, [&](const LaunchEnvironment& launch) {
    if (launch.rank % 2 != 0) return;
    EXPECT_ERROR(link_processes(launch, {.join_seconds = 2}), "ranks 1, 3 did not call");
  });
  on_launched_ranks(2, [&](const LaunchEnvironment& launch) {
    EXPECT_ERROR(link_processes(launch, {.purpose = launch.rank == 0 ? "train" : "eval"}),
                 "rank 1 runs 'eval'");
  });
}

#else

TEST(ProcessLinks, ABuildWithoutGlooSaysSo) {
  EXPECT_INPUT_ERROR(link_processes({.size = 2}, {}), "libgloo-dev");
}

#endif

}  // namespace
}  // namespace shoal::test
