// Fetching what the next block of a product will read while this one is multiplied. A block's rows are too
// short for the hardware's prefetcher to notice, and packing alone would wait for memory at each of them.
#pragma once

#include "shoal/backends/cpu/kernels/vector.h"

namespace shoal::cpu {
namespace {

SHOAL_INLINE void prefetch(Floats from, int64_t count) {
  const int64_t bytes = count * (from.bf16 ? 2 : 4);
  for (int64_t offset = 0; offset < bytes; offset += 64) {
    __builtin_prefetch(static_cast<char*>(from.data) + offset, 0, 2);
  }
}

// The address may lie beyond the data, where no pointer may point.
SHOAL_INLINE void prefetch_past(const void* origin, uint64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(origin) + bytes));
}

// A core reads memory fastest as several long runs: on Zen 3, four give 21 GB/s where one gives 15.
constexpr int64_t kStreams = 4;
constexpr int64_t kStreamAheadBytes = 512;

// Asks for a block evenly over some calls of `advance`.
class Lookahead {
 public:
  Lookahead() = default;
  SHOAL_INLINE Lookahead(const Matrix& block, int64_t rows, int64_t columns, int64_t calls) : calls_(calls) {
    const bool by_rows = block.column_stride == 1;
    next_ = block.origin;
    stride_ = by_rows ? block.row_stride : block.column_stride;
    length_ = by_rows ? columns : rows;
    left_ = lines_ = block.origin && length_ > 0 ? (by_rows ? rows : columns) : 0;
    owed_ = calls - 1;
  }

  SHOAL_INLINE void advance() {
    for (owed_ += lines_; owed_ >= calls_ && left_ > 0; owed_ -= calls_, --left_) {
      prefetch(next_, length_);
      next_ = next_ + stride_;
    }
  }

 private:
  Floats next_{};
  int64_t stride_ = 0;
  int64_t length_ = 0;
  int64_t lines_ = 0;
  int64_t left_ = 0;
  int64_t calls_ = 1;
  int64_t owed_ = 0;  // lines, times calls_
};

}  // namespace
}  // namespace shoal::cpu
