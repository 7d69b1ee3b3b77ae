// The rows of a KV cache's pools: where each lies, and how it is written and read in each format.
#pragma once

#include "shoal/backends/cpu/device.h"

namespace shoal::cpu {

class PagedRows {
 public:
  PagedRows(const Kernels& kernels, const op::CachedAttention& op);

  RowFormat format() const { return format_; }
  int64_t kv_heads() const { return kv_heads_; }

  // Where one head's rows for `count` positions lie, in bytes from the start of either pool.
  void locate(int32_t segment, int64_t kv_head, int64_t position, int64_t count, int64_t* offsets) const;

  void prefetch(const char* row) const {
    for (int64_t line = 0; line < row_bytes_; line += 64) __builtin_prefetch(row + line);
  }
  void write(Floats from, char* row) const;
  // An int8 row passes through `scratch`, of head_dim elements.
  void read(char* row, Floats to, float* scratch) const;

 private:
  const Kernels& kernels_;
  const int32_t* table_;
  int64_t pages_each_;
  int64_t kv_heads_;
  int64_t page_size_;
  int64_t head_dim_;
  int64_t row_bytes_;
  RowFormat format_;
};

}  // namespace shoal::cpu
