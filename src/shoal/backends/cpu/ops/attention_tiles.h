// Causal attention of one tile of queries, a tile of keys at a time, with no score matrix kept.
#pragma once

#include <array>

#include "shoal/backends/cpu/device.h"

namespace shoal::cpu {

// More rows would waste more work above the diagonal; fewer would spend more on packing the keys.
constexpr int64_t kQueryTile = 48;
constexpr int64_t kKeyTile = 384;

// The keys from `first` up to `end`.
struct KeyRange {
  int64_t first;
  int64_t end;

  int64_t size() const { return end - first; }
};

// Rows of queries at consecutive positions.
struct QueryTile {
  Matrix q;
  int64_t rows;
  int64_t position;
  op::AttentionSpec spec;

  // What one row sees of `keys`, counted from keys.first. Never negative in size.
  KeyRange visible(int64_t row, KeyRange keys) const;
  // What any row sees.
  KeyRange visible() const;
};

// Zeroes the elements of a row of `size` that lie outside `kept`.
void zero_outside(Floats row, KeyRange kept, int64_t size);

// For each thread, `tiles` tiles of scores and one tile of head-sized rows, all in f32.
class TileScratch {
 public:
  TileScratch(Device& device, int64_t tiles, int64_t head_dim);

  Matrix scores(int thread, int64_t tile, bool as_bf16 = false) const;
  Matrix head_rows(int thread) const;

 private:
  int64_t tiles_;
  int64_t head_dim_;
  Tensor memory_;
};

// A softmax-weighted sum of values that is kept up to date as keys arrive.
class RunningAttention {
 public:
  static constexpr int64_t kScratchTiles = 2;

  RunningAttention(Device& device, int thread, const TileScratch& scratch, const QueryTile& queries);

  // k and v hold the rows of `keys`, of which there are at most kKeyTile.
  void add(const Matrix& k, const Matrix& v, KeyRange keys);
  void finish(const Matrix& y) const;
  float log_sum(int64_t row) const;

 private:
  Device& device_;
  int thread_;
  const TileScratch& scratch_;
  QueryTile queries_;
  std::array<float, kQueryTile> maxima_;
  std::array<float, kQueryTile> sums_{};
};

}  // namespace shoal::cpu
