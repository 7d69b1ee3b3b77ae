#include "shoal/backends/shape/paper_arena.h"

#include <algorithm>

namespace shoal {

uintptr_t PaperArena::allocate(size_t bytes) {
  const size_t needed = cpu::footprint(bytes);
  std::optional<uintptr_t> place;
  while (!(place = gaps_.take(needed))) {
    const size_t region = std::max(needed, cpu::kRegionBytes);
    gaps_.give(next_region_, region);
    touched_ends_[next_region_] = next_region_;
    next_region_ += region + 1;
  }
  uintptr_t& end = std::prev(touched_ends_.upper_bound(*place))->second;
  const uintptr_t new_end = std::max(end, *place + needed);
  touched_ += new_end - std::exchange(end, new_end);
  return *place;
}

}  // namespace shoal
