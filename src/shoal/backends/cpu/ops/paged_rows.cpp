#include "shoal/backends/cpu/ops/paged_rows.h"

#include <bit>
#include <cstring>

namespace shoal::cpu {
namespace {

RowFormat format_of(const Tensor& pool) {
  if (pool.dtype() == DType::i32) return RowFormat::int8;
  return pool.dtype() == DType::bf16 ? RowFormat::bf16 : RowFormat::f32;
}

uint32_t f32_bits(float value) { return std::bit_cast<uint32_t>(value); }
uint32_t f32_bits(uint16_t bf16) { return static_cast<uint32_t>(bf16) << 16; }

// Magnitudes are compared as integers, so that a NaN wins, and spoils the scale rather than vanishing.
template <class Element>
void quantize_cache_row(const Element* x, int64_t size, char* row) {
  uint32_t largest = 0;
  for (int64_t i = 0; i < size; ++i) largest = std::max(largest, f32_bits(x[i]) & 0x7fffffffU);
  const float scale = std::bit_cast<float>(largest) / 127;
  const float inverse = scale > 0 ? 1 / scale : 0;
  std::memcpy(row, &scale, sizeof(scale));
  constexpr float kRoundingShift = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  for (int64_t i = 0; i < size; ++i) {
    const float shifted = std::bit_cast<float>(f32_bits(x[i])) * inverse + kRoundingShift;
    row[sizeof(scale) + i] = static_cast<char>(std::bit_cast<uint32_t>(shifted));
  }
}

}  // namespace

PagedRows::PagedRows(const Kernels& kernels, const op::CachedAttention& op)
    : kernels_(kernels),
      table_(data<int32_t>(op.page_table)),
      pages_each_(op.page_table.columns()),
      kv_heads_(op.key_pool.shape()[1]),
      page_size_(op.key_pool.shape()[2]),
      head_dim_(op.spec.head_dim),
      row_bytes_(op.key_pool.columns() * static_cast<int64_t>(size_of(op.key_pool.dtype()))),
      format_(format_of(op.key_pool)) {}

void PagedRows::locate(int32_t segment, int64_t kv_head, int64_t position, int64_t count,
                       int64_t* offsets) const {
  const int32_t* page = table_ + (segment - 1) * pages_each_ + position / page_size_;
  for (int64_t slot = position % page_size_; count > 0; slot = 0) {
    const int64_t start = ((*page++ * kv_heads_ + kv_head) * page_size_ + slot) * row_bytes_;
    const int64_t rows = std::min(count, page_size_ - slot);
    for (int64_t row = 0, step = row_bytes_; row < rows; ++row) *offsets++ = start + row * step;
    count -= rows;
  }
}

void PagedRows::write(Floats from, char* row) const {
  if (format_ != RowFormat::int8) {
    kernels_.scale_add(1, from, {}, {row, format_ == RowFormat::bf16}, head_dim_);
  } else if (from.bf16) {
    quantize_cache_row(static_cast<const uint16_t*>(from.data), head_dim_, row);
  } else {
    quantize_cache_row(static_cast<const float*>(from.data), head_dim_, row);
  }
}

void PagedRows::read(char* row, Floats to, float* scratch) const {
  if (format_ == RowFormat::int8) {
    float scale = 0;
    std::memcpy(&scale, row, sizeof(scale));
    std::copy_n(reinterpret_cast<const int8_t*>(row + sizeof(scale)), head_dim_, scratch);
    kernels_.scale_add(scale, f32_at(scratch), {}, to, head_dim_);
  } else if (to.bf16 == (format_ == RowFormat::bf16)) {
    std::memcpy(to.data, row, row_bytes_);
  } else {
    kernels_.scale_add(1, {row, !to.bf16}, {}, to, head_dim_);
  }
}

}  // namespace shoal::cpu
