#include "shoal/backends/cpu/arena.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace shoal::cpu {
namespace {

constexpr size_t kCacheLine = 64;
// Pages cost nothing until they are touched, and large regions leave less stranded at their ends.
constexpr size_t kRegionBytes = size_t{1} << 30;

// The spare line keeps equal tensors from falling on the same cache sets, and shows ASan an overrun.
size_t footprint(size_t bytes) { return (bytes + kCacheLine - 1) / kCacheLine * kCacheLine + kCacheLine; }

}  // namespace

Arena::~Arena() {
  for (const auto& [address, bytes] : regions_) ::munmap(address, bytes);
}

char* Arena::allocate(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const size_t needed = footprint(bytes);
  if (gaps_by_size_.empty() || gaps_by_size_.rbegin()->first < needed) add_region(needed);
  const auto [size, address] = *gaps_by_size_.lower_bound({needed, nullptr});
  remove_gap(gaps_.find(address));
  if (size > needed) add_gap(address + needed, size - needed);
  ASAN_POISON_MEMORY_REGION(address + bytes, needed - bytes);
  return address;
}

void Arena::release(char* address, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  size_t size = footprint(bytes);
  ASAN_UNPOISON_MEMORY_REGION(address + bytes, size - bytes);
  if (const auto after = gaps_.find(address + size); after != gaps_.end()) {
    size += after->second;
    remove_gap(after);
  }
  if (auto before = gaps_.lower_bound(address); before != gaps_.begin()) {
    --before;
    if (before->first + before->second == address) {
      address = before->first;
      size += before->second;
      remove_gap(before);
    }
  }
  add_gap(address, size);
}

void Arena::add_region(size_t least_bytes) {
  const size_t bytes = std::max(least_bytes, kRegionBytes);
  void* address = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  ::madvise(address, bytes, MADV_HUGEPAGE);
  regions_.emplace(static_cast<char*>(address), bytes);
  add_gap(static_cast<char*>(address), bytes);
}

void Arena::add_gap(char* address, size_t bytes) {
  gaps_.emplace(address, bytes);
  gaps_by_size_.emplace(bytes, address);
}

void Arena::remove_gap(Gaps::iterator gap) {
  gaps_by_size_.erase({gap->second, gap->first});
  gaps_.erase(gap);
}

}  // namespace shoal::cpu
