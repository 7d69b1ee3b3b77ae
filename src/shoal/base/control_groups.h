// The limits that a container or systemd sets through the process's control group, of version 1 or 2, and the
// groups above it. proc/ and sys/ are looked up under `root`.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "shoal/base/files.h"

namespace shoal {

// Bytes that can be allocated before a group kills or throttles the process; the largest number if none
// would.
uint64_t memory_room_in_groups(const Path& root);

// The tightest quota of CPU time, in cores, rounded up. 0 if there is none.
int64_t cpu_quota_of_groups(const Path& root);

// The number after `key` in a file of the kernel's. A key may start with a newline to match only at the start
// of a line. Nothing if there is no such file, key or number.
std::optional<uint64_t> kernel_number(const Path& path, std::string_view key = "\n");

}  // namespace shoal
