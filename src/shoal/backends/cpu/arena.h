// The memory of one backend.
#pragma once

#include <mutex>

#include "shoal/backends/cpu/gaps.h"

namespace shoal::cpu {

// Freed memory is merged with its neighbours and kept, so a steady step takes no page faults even though its
// tensors change size with the batch. A caller who was shown a tensor may free it on any thread.
class Arena {
 public:
  Arena() = default;
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // Aligned to a cache line. Throws std::bad_alloc.
  char* allocate(size_t bytes);
  void release(char* address, size_t bytes);

 private:
  void add_region(size_t least_bytes);

  std::mutex mutex_;
  std::map<char*, size_t> regions_;
  Gaps gaps_;
};

}  // namespace shoal::cpu
