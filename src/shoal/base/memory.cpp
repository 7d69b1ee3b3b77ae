#include "shoal/base/memory.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "shoal/base/control_groups.h"
#include "shoal/base/error.h"
#include "shoal/base/strings.h"

namespace shoal {

uint64_t available_memory_under(const Path& root) {
  const auto kibibytes = kernel_number(root / "proc/meminfo", "\nMemAvailable:");
  const uint64_t room = memory_room_in_groups(root);
  return kibibytes ? std::min(*kibibytes * 1024, room) : room;
}

uint64_t available_memory() { return available_memory_under("/"); }

uint64_t resident_memory() { return kernel_number("/proc/self/status", "\nRssAnon:").value_or(0) * 1024; }

uint64_t parse_size(std::string_view text, std::string_view where) {
  double size = 0;
  const char* end = text.data() + text.size();
  std::string unit = ascii_lower({std::from_chars(text.data(), text.data() + text.size(), size).ptr, end});
  std::erase(unit, ' ');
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
