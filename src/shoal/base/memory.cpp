#include "shoal/base/memory.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

#include "shoal/base/error.h"

namespace shoal {
namespace {

constexpr uint64_t kNoMemoryLimit = std::numeric_limits<uint64_t>::max();

struct CgroupLayout {
  std::string_view marker;  // precedes the group's path in /proc/self/cgroup
  std::string_view mount;
  std::string_view limit_file;
  std::string_view usage_file;
  std::string_view stat_prefix;
};

constexpr CgroupLayout kCgroupV1{":memory:/", "sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                 "memory.usage_in_bytes", "\ntotal_"};
constexpr CgroupLayout kCgroupV2{"\n0::/", "sys/fs/cgroup", "memory.max", "memory.current", "\n"};

// The rest of the line after `key`. A key may start with a newline to match only at the start of a line.
std::string kernel_text(const Path& path, std::string_view key) {
  try {
    const std::string text = "\n" + read_file(path);
    const size_t found = text.find(key);
    if (found == std::string::npos) return "";
    const size_t start = found + key.size();
    return text.substr(start, text.find('\n', start) - start);
  } catch (const InputError&) {
    return "";  // which files exist depends on the kernel and the container
  }
}

std::optional<uint64_t> kernel_number(const Path& path, std::string_view key = "\n") {
  const std::string text = kernel_text(path, key);
  const size_t start = std::min(text.find_first_not_of(" \t"), text.size());
  uint64_t number = 0;
  if (std::from_chars(text.data() + start, text.data() + text.size(), number).ec != std::errc()) return {};
  return number;
}

uint64_t room_in_group(const Path& group, const CgroupLayout& layout) {
  const auto limit = kernel_number(group / layout.limit_file);
  if (!limit) return kNoMemoryLimit;
  uint64_t used = kernel_number(group / layout.usage_file).value_or(0);
  // The page cache counts as used, but is given up on demand.
  for (const std::string_view cache : {"active_file ", "inactive_file "}) {
    const std::string key = fmt::format("{}{}", layout.stat_prefix, cache);
    used -= std::min(used, kernel_number(group / "memory.stat", key).value_or(0));
  }
  return *limit - std::min(*limit, used);
}

uint64_t room_in_groups(const Path& root, const CgroupLayout& layout) {
  Path group = root / layout.mount;
  uint64_t room = room_in_group(group, layout);
  for (const Path& part : Path(kernel_text(root / "proc/self/cgroup", layout.marker))) {
    group /= part;
    room = std::min(room, room_in_group(group, layout));
  }
  return room;
}

}  // namespace

uint64_t available_memory_under(const Path& root) {
  const auto kibibytes = kernel_number(root / "proc/meminfo", "\nMemAvailable:");
  return std::min({kibibytes ? *kibibytes * 1024 : kNoMemoryLimit, room_in_groups(root, kCgroupV1),
                   room_in_groups(root, kCgroupV2)});
}

uint64_t available_memory() { return available_memory_under("/"); }

uint64_t resident_memory() { return kernel_number("/proc/self/status", "\nRssAnon:").value_or(0) * 1024; }

uint64_t parse_size(std::string_view text, std::string_view where) {
  double size = 0;
  const char* end = text.data() + text.size();
  std::string unit(std::from_chars(text.data(), text.data() + text.size(), size).ptr, end);
  std::erase(unit, ' ');
  for (char& letter : unit) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (unit.ends_with('b')) unit.pop_back();
  const bool is_binary = unit.size() == 2 && unit[1] == 'i';
  const size_t power = std::string_view("kmgt").find(unit.substr(0, is_binary ? 1 : 2));
  const bool is_known = unit.size() <= (is_binary ? 2 : 1) && power != std::string_view::npos;
  if (!unit.empty()) size *= std::pow(is_binary ? 1024 : 1000, power + 1);
  if (!is_known || std::isnan(size) || size < 1 || size > 1e18)
    fail_input("{} must be a size such as 6GB or 500MiB, not '{}'", where, text);
  return std::llround(size);
}

}  // namespace shoal
