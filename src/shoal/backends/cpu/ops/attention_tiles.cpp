#include "shoal/backends/cpu/ops/attention_tiles.h"

#include <cmath>
#include <limits>

namespace shoal::cpu {
namespace {

int64_t first_visible(int64_t position, int64_t window) {
  return window > 0 ? std::max<int64_t>(0, position + 1 - window) : 0;
}

}  // namespace

KeyRange QueryTile::visible(int64_t row, KeyRange keys) const {
  const int64_t at = position + row;
  return {std::clamp(first_visible(at, spec.window), keys.first, keys.end) - keys.first,
          std::clamp(at + 1, keys.first, keys.end) - keys.first};
}

KeyRange QueryTile::visible() const { return {first_visible(position, spec.window), position + rows}; }

void zero_outside(Floats row, KeyRange kept, int64_t size) {
  set_zero(row, kept.first);
  set_zero(row + kept.end, size - kept.end);
}

TileScratch::TileScratch(Device& device, int64_t tiles, int64_t head_dim)
    : tiles_(tiles),
      head_dim_(head_dim),
      memory_(device.empty(DType::f32, {device.team().size(), kQueryTile * (tiles * kKeyTile + head_dim)})) {}

Matrix TileScratch::scores(int thread, int64_t tile, bool as_bf16) const {
  return {{matrix(memory_).at(thread, tile * kQueryTile * kKeyTile).data, as_bf16}, kKeyTile, 1};
}

Matrix TileScratch::head_rows(int thread) const { return {scores(thread, tiles_).origin, head_dim_, 1}; }

RunningAttention::RunningAttention(Device& device, int thread, const TileScratch& scratch,
                                   const QueryTile& queries)
    : device_(device), thread_(thread), scratch_(scratch), queries_(queries) {
  maxima_.fill(std::numeric_limits<float>::lowest());
  set_zero(scratch.head_rows(thread).origin, queries.rows * queries.spec.head_dim);
}

void RunningAttention::add(const Matrix& k, const Matrix& v, KeyRange keys) {
  const Kernels& kernels = device_.kernels();
  const int64_t head_dim = queries_.spec.head_dim;
  const Matrix scores = scratch_.scores(thread_, 0);
  const Matrix weights = queries_.q.origin.bf16 ? scratch_.scores(thread_, 1, true) : scores;
  const Matrix totals = scratch_.head_rows(thread_);
  device_.multiply({.rows = queries_.rows,
                    .columns = keys.size(),
                    .term = {queries_.q, k.transposed(), head_dim},
                    .scale = queries_.spec.scale,
                    .out = scores},
                   thread_);
  for (int64_t row = 0; row < queries_.rows; ++row) {
    const KeyRange seen = queries_.visible(row, keys);
    const auto* row_scores = static_cast<const float*>(scores.at(row, seen.first).data);
    const float maximum = std::max(maxima_[row], kernels.max(row_scores, seen.size()));
    if (maximum > maxima_[row] && sums_[row] != 0) {
      const float rescale = std::exp(maxima_[row] - maximum);
      kernels.scale_add(rescale, totals.at(row), {}, totals.at(row), head_dim);
      sums_[row] *= rescale;
    }
    maxima_[row] = maximum;
    sums_[row] += kernels.exp_sum(row_scores, maximum, weights.at(row, seen.first), seen.size());
    zero_outside(weights.at(row), seen, keys.size());
  }
  device_.multiply({.rows = queries_.rows,
                    .columns = head_dim,
                    .term = {weights, v, keys.size()},
                    .start = totals,
                    .out = totals},
                   thread_);
}

void RunningAttention::finish(const Matrix& y) const {
  const Matrix totals = scratch_.head_rows(thread_);
  for (int64_t row = 0; row < queries_.rows; ++row) {
    device_.kernels().scale_add(1 / sums_[row], totals.at(row), {}, y.at(row), queries_.spec.head_dim);
  }
}

float RunningAttention::log_sum(int64_t row) const { return maxima_[row] + std::log(sums_[row]); }

}  // namespace shoal::cpu
