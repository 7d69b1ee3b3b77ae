#include "shoal/backends/cpu/reserved_memory.h"

#include <sys/mman.h>

#include <new>

namespace shoal::cpu {
namespace {

constexpr size_t kHugePageBytes = 2 << 20;
constexpr size_t kSmallPagedBytes = 256 << 10;

}  // namespace

ReservedMemory::ReservedMemory(size_t bytes)
    : Memory(nullptr),
      mapped_bytes_(std::max(bytes, kSmallPagedBytes) + kHugePageBytes),
      mapping_(::mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  if (mapping_ == MAP_FAILED) throw std::bad_alloc();
  const size_t skipped = -(reinterpret_cast<uintptr_t>(mapping_) + kSmallPagedBytes) % kHugePageBytes;
  char* start = static_cast<char*>(mapping_) + skipped;
  ::madvise(mapping_, mapped_bytes_, MADV_NOHUGEPAGE);
  if (bytes > kSmallPagedBytes) ::madvise(start + kSmallPagedBytes, bytes - kSmallPagedBytes, MADV_HUGEPAGE);
  move_to(start);
}

ReservedMemory::~ReservedMemory() { ::munmap(mapping_, mapped_bytes_); }

}  // namespace shoal::cpu
