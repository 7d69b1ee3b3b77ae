#include "shoal/base/memory.h"

#include "shoal/base/control_groups.h"
#include "shoal/base/error.h"
#include "support/files.h"

namespace shoal {
namespace {

TEST(ParseSize, TakesDecimalAndBinaryUnits) {
  EXPECT_EQ(parse_size("1234", "size"), 1234);
  EXPECT_EQ(parse_size("1.5g", "size"), 1'500'000'000);
  EXPECT_EQ(parse_size("6GB", "size"), 6'000'000'000);
  EXPECT_EQ(parse_size("500 MiB", "size"), 500 << 20);
  for (const char* bad : {"", "GB", "0", "-1GB", "1km", "1i", "2GBs", "nan", "inf", "1e30", "50%"})
    EXPECT_THROW(parse_size(bad, "size"), InputError) << bad;
}

TEST(AvailableMemory, IsTheTightestOfTheMachineAndEachGroupAbove) {
  const test::TempDir root;
  root.write("proc/meminfo", "MemTotal:   9000 kB\nMemAvailable:    8000 kB\n");
  root.write("proc/self/cgroup", "0::/job/task\n");
  root.write("sys/fs/cgroup/job/task/memory.max", "max\n");
  EXPECT_EQ(available_memory_under(root.path()), 8000 * 1024);

  root.write("sys/fs/cgroup/job/memory.max", "5000\n");
  root.write("sys/fs/cgroup/job/memory.current", "4000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 3700\ninactive_file 200\nactive_file 100\n");
  EXPECT_EQ(available_memory_under(root.path()), 1300);
}

TEST(AvailableMemory, ReadsVersionOneGroups) {
  const test::TempDir root;
  root.write("proc/self/cgroup", "5:cpu:/other\n4:memory:/job\n");
  root.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "5000\n");
  root.write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "5100\n");
  EXPECT_EQ(available_memory_under(root.path()), 0);
  root.write("sys/fs/cgroup/memory/job/memory.stat", "total_inactive_file 600\n");
  EXPECT_EQ(available_memory_under(root.path()), 500);
}

TEST(AvailableMemory, StaysBelowTheLevelAtWhichAGroupIsThrottled) {
  const test::TempDir root;
  root.write("proc/self/cgroup", "0::/user.slice/job.scope\n");
  root.write("sys/fs/cgroup/user.slice/memory.high", "3000\n");
  root.write("sys/fs/cgroup/user.slice/memory.max", "9000\n");
  root.write("sys/fs/cgroup/user.slice/memory.current", "1000\n");
  root.write("sys/fs/cgroup/user.slice/job.scope/memory.high", "max\n");
  EXPECT_EQ(available_memory_under(root.path()), 2000);
}

TEST(CpuQuota, IsTheTightestOfTheGroupAndThoseAbove) {
  const test::TempDir root;
  root.write("proc/self/cgroup", "0::/system.slice/job.service\n");
  root.write("sys/fs/cgroup/system.slice/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/other.slice/cpu.max", "1000 100000\n");
  EXPECT_EQ(cpu_quota_of_groups(root.path()), 0);
  root.write("sys/fs/cgroup/system.slice/job.service/cpu.max", "350000 100000\n");
  EXPECT_EQ(cpu_quota_of_groups(root.path()), 4);
  root.write("sys/fs/cgroup/system.slice/cpu.max", "100000 50000\n");
  EXPECT_EQ(cpu_quota_of_groups(root.path()), 2);
  root.write("sys/fs/cgroup/cpu.max", "50000 100000\n");  // a container's own
  EXPECT_EQ(cpu_quota_of_groups(root.path()), 1);
}

TEST(CpuQuota, ReadsVersionOneGroups) {
  const test::TempDir root;
  root.write("proc/self/cgroup", "6:cpuset:/other\n5:cpuacct,cpu:/job\n0::/\n");
  for (const auto& [group, quota] : {std::pair{"", "-1"}, {"job/", "300000"}, {"other/", "100000"}}) {
    root.write(fmt::format("sys/fs/cgroup/cpu/{}cpu.cfs_quota_us", group), quota);
    root.write(fmt::format("sys/fs/cgroup/cpu/{}cpu.cfs_period_us", group), "100000\n");
  }
  EXPECT_EQ(cpu_quota_of_groups(root.path()), 3);
}

}  // namespace
}  // namespace shoal
