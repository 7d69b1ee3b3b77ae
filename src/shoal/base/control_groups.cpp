#include "shoal/base/control_groups.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include "shoal/base/error.h"

namespace shoal {
namespace {

constexpr uint64_t kNoGroupLimit = std::numeric_limits<uint64_t>::max();

std::string kernel_text(const Path& path) {
  try {
    return read_file(path);
  } catch (const InputError&) {
    return "";  // which files exist depends on the kernel and the container
  }
}

// From the top down to the process's own. Version 2 has one tree, and no `controller`.
std::vector<Path> group_folders(const Path& root, const std::string& controller) {
  std::vector<Path> folders = {root / "sys/fs/cgroup" / controller};
  std::istringstream lines(kernel_text(root / "proc/self/cgroup"));
  // A line reads "4:cpu,cpuacct:/system.slice/job".
  for (std::string id, controllers, path;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    if (fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) == std::string::npos) continue;
    for (const Path& part : Path(path).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

uint64_t room_in_group(const Path& group, const char* limit_file, const char* usage_file,
                       std::string_view stat_prefix) {
  const auto limit = kernel_number(group / limit_file);
  if (!limit) return kNoGroupLimit;
  uint64_t used = kernel_number(group / usage_file).value_or(0);
  // The page cache counts as used, but is given up on demand.
  for (const std::string_view cache : {"active_file ", "inactive_file "}) {
    const std::string key = fmt::format("\n{}{}", stat_prefix, cache);
    used -= std::min(used, kernel_number(group / "memory.stat", key).value_or(0));
  }
  return *limit - std::min(*limit, used);
}

uint64_t cores_in_quota(std::optional<uint64_t> quota, std::optional<uint64_t> period) {
  if (!quota || !period || *quota == 0 || *period == 0) return kNoGroupLimit;
  return (*quota + *period - 1) / *period;
}

}  // namespace

std::optional<uint64_t> kernel_number(const Path& path, std::string_view key) {
  const std::string text = "\n" + kernel_text(path);
  const size_t found = text.find(key);
  if (found == std::string::npos) return {};
  const size_t start = std::min(text.find_first_not_of(" \t", found + key.size()), text.size());
  uint64_t number = 0;
  if (std::from_chars(text.data() + start, text.data() + text.size(), number).ec != std::errc()) return {};
  return number;
}

uint64_t memory_room_in_groups(const Path& root) {
  uint64_t room = kNoGroupLimit;
  for (const Path& group : group_folders(root, "")) {
    for (const char* limit : {"memory.max", "memory.high"})
      room = std::min(room, room_in_group(group, limit, "memory.current", ""));
  }
  for (const Path& group : group_folders(root, "memory"))
    room = std::min(room, room_in_group(group, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"));
  return room;
}

int64_t cpu_quota_of_groups(const Path& root) {
  uint64_t cores = kNoGroupLimit;
  for (const Path& group : group_folders(root, "")) {
    const Path file = group / "cpu.max";
    cores = std::min(cores, cores_in_quota(kernel_number(file), kernel_number(file, " ")));
  }
  for (const Path& group : group_folders(root, "cpu")) {
    cores = std::min(cores, cores_in_quota(kernel_number(group / "cpu.cfs_quota_us"),
                                           kernel_number(group / "cpu.cfs_period_us")));
  }
  return cores == kNoGroupLimit ? 0 : static_cast<int64_t>(cores);
}

}  // namespace shoal
