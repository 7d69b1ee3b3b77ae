// The cpu backend's arena without its memory.
#pragma once

#include "shoal/backends/cpu/gaps.h"

namespace shoal {

// Tensors get the places that they would get there, so the gaps left between them are counted too.
class PaperArena {
 public:
  uintptr_t allocate(size_t bytes);
  void release(uintptr_t address, size_t bytes) { gaps_.give(address, cpu::footprint(bytes)); }

  // All that was ever given out. The arena returns nothing to the system.
  size_t touched_bytes() const { return touched_; }

 private:
  cpu::Gaps gaps_;
  std::map<uintptr_t, uintptr_t> touched_ends_;  // by the start of each region
  uintptr_t next_region_ = 0;
  size_t touched_ = 0;
};

}  // namespace shoal
