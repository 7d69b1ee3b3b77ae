// How much memory this process can still use.
#pragma once

#include <cstdint>

#include "shoal/base/files.h"

namespace shoal {

// Bytes that can be allocated without swapping or being killed: the least of the kernel's MemAvailable and
// the room left under the limits of the process's control group (version 1 or 2) and of those above it.
uint64_t available_memory();

// The same, with proc/ and sys/ looked up under `root`.
uint64_t available_memory_under(const Path& root);

// What this process has in memory now, but for files that it has mapped.
uint64_t resident_memory();

// "6GB", "1.5g", "500 MiB" or a plain number of bytes. K, M, G and T are powers of 1000, or with an i of
// 1024. Throws InputError, starting with `where`, for anything else and for zero.
uint64_t parse_size(std::string_view text, std::string_view where);

}  // namespace shoal
