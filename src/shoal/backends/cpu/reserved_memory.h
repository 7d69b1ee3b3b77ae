// Memory for a tensor of which little may ever be used.
#pragma once

#include "shoal/backends/cpu/device.h"

namespace shoal::cpu {

// It has small pages. A model has two such tensors for each layer, which fill together, and clearing a huge
// page for each in one step would stall a stream for dozens of tokens. Huge ones would decode up to 4%
// faster.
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
