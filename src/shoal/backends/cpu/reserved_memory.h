// Memory for a tensor of which little may ever be used.
#pragma once

#include "shoal/backends/cpu/device.h"

namespace shoal::cpu {

// It starts on small pages and goes on on huge ones. A model has two such tensors for each layer, and
// clearing a huge page for each would take a sixth of the time to its first token.
class ReservedMemory final : public Memory {
 public:
  // Throws std::bad_alloc.
  explicit ReservedMemory(size_t bytes);
  ~ReservedMemory() override;
  ReservedMemory(const ReservedMemory&) = delete;
  ReservedMemory& operator=(const ReservedMemory&) = delete;

 private:
  size_t mapped_bytes_;
  void* mapping_;
};

}  // namespace shoal::cpu
