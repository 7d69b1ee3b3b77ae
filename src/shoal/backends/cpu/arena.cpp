#include "shoal/backends/cpu/arena.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace shoal::cpu {

Arena::~Arena() {
  for (const auto& [address, bytes] : regions_) ::munmap(address, bytes);
}

char* Arena::allocate(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const size_t needed = footprint(bytes);
  std::optional<uintptr_t> place;
  while (!(place = gaps_.take(needed))) add_region(needed);
  char* address = reinterpret_cast<char*>(*place);  // NOLINT(performance-no-int-to-ptr)
  ASAN_POISON_MEMORY_REGION(address + bytes, needed - bytes);
  return address;
}

void Arena::release(char* address, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  ASAN_UNPOISON_MEMORY_REGION(address + bytes, footprint(bytes) - bytes);
  gaps_.give(reinterpret_cast<uintptr_t>(address), footprint(bytes));
}

// The page beyond each region keeps it from merging with the next, so that where tensors go does not depend
// on where the system puts regions, and a plan can foresee it.
void Arena::add_region(size_t least_bytes) {
  constexpr size_t kHugePage = 2 << 20;
  const size_t bytes = std::max(least_bytes, kRegionBytes);
  void* address =
      ::mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  ::madvise(address, bytes, MADV_HUGEPAGE);
  regions_.emplace(static_cast<char*>(address), bytes + kHugePage);
  gaps_.give(reinterpret_cast<uintptr_t>(address), bytes);
}

}  // namespace shoal::cpu
