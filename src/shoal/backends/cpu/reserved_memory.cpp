#include "shoal/backends/cpu/reserved_memory.h"

#include <sys/mman.h>

#include <new>

namespace shoal::cpu {

ReservedMemory::ReservedMemory(size_t bytes)
    : Memory(nullptr),
      mapped_bytes_(std::max<size_t>(bytes, 1)),
      mapping_(::mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  if (mapping_ == MAP_FAILED) throw std::bad_alloc();
  ::madvise(mapping_, mapped_bytes_, MADV_NOHUGEPAGE);
  move_to(mapping_);
}

ReservedMemory::~ReservedMemory() { ::munmap(mapping_, mapped_bytes_); }

}  // namespace shoal::cpu
