#include "shoal/tensor/block_format.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "shoal/tensor/dtype.h"

namespace shoal {
namespace {

// Each layout is written once, as calls of bits(): `count` bytes from `at` on have, from bit `shift` up,
// `width` bits of as many fields, which belong from bit `place` up.
struct BlockReading {
  const uint8_t* bytes;

  template <int kCount>
  void bits(int at, int shift, int width, uint8_t* __restrict fields, int place = 0) const {
    const uint8_t* __restrict from = bytes + at;
    for (int i = 0; i < kCount; ++i) fields[i] |= (from[i] >> shift & ((1 << width) - 1)) << place;
  }
  template <int kCount>
  void signed_bytes(int at, uint8_t* __restrict fields) const {
    for (int i = 0; i < kCount; ++i) fields[i] = bytes[at + i] ^ 0x80;
  }
};

struct BlockWriting {
  uint8_t* bytes;

  template <int kCount>
  void bits(int at, int shift, int width, const uint8_t* __restrict fields, int place = 0) const {
    uint8_t* __restrict to = bytes + at;
    for (int i = 0; i < kCount; ++i) to[i] |= (fields[i] >> place & ((1 << width) - 1)) << shift;
  }
  template <int kCount>
  void signed_bytes(int at, const uint8_t* __restrict fields) const {
    for (int i = 0; i < kCount; ++i) bytes[at + i] = fields[i] ^ 0x80;
  }
};

// `runs` runs of kCount levels, of which each byte has `width` bits of several in turn.
template <int kCount>
[[gnu::always_inline]] inline void level_plane(const auto& io, int at, int width, int runs, auto* levels,
                                               int place = 0) {
#pragma GCC unroll 16
  for (int run = 0; run < runs; ++run)
    io.template bits<kCount>(at + run * width / 8 * kCount, run * width % 8, width, levels + run * kCount,
                             place);
}

// Of Q4_K and Q5_K: two f16, then eight scales and minimums of six bits.
void six_bit_header(const auto& io, auto& block) {
  io.template bits<2>(0, 0, 8, block.scale);
  io.template bits<2>(2, 0, 8, block.minimum);
  io.template bits<4>(4, 0, 6, block.scales);
  io.template bits<4>(8, 0, 6, block.minimums);
  io.template bits<4>(12, 0, 4, block.scales + 4);
  io.template bits<4>(12, 4, 4, block.minimums + 4);
  io.template bits<4>(4, 6, 2, block.scales + 4, 4);
  io.template bits<4>(8, 6, 2, block.minimums + 4, 4);
}

template <DType kType>
void small_block_layout(const auto& io, auto& block) {
  constexpr BlockFormat kFormat = block_format(kType);
  constexpr int kHeader = header_bytes(kFormat);
  io.template bits<kFormat.has_exponent ? 1 : 2>(0, 0, 8, block.scale);
  if constexpr (kFormat.has_minimum) io.template bits<2>(2, 0, 8, block.minimum);
  if constexpr (kFormat.bits == 8) {
    io.template signed_bytes<32>(kHeader, block.levels);
  } else {
    level_plane<16>(io, kFormat.bytes - 16, 4, 2, block.levels);
  }
  if constexpr (kFormat.bits == 5) level_plane<1>(io, kHeader, 1, 32, block.levels, 4);
}

template <DType kType>
void half_block_layout(const auto& io, auto& block) {
  constexpr BlockFormat kFormat = block_format(kType);
  constexpr int kRuns = run_scales(kFormat);
  constexpr int kHigh = kFormat.bits - 4;
  level_plane<64>(io, 0, 4, 2, block.levels);
  if constexpr (kHigh > 0) level_plane<16 * kHigh>(io, 64, kHigh, 8 / kHigh, block.levels, 4);
  io.template bits<2>(16 * kFormat.bits, 0, 8, block.scale);
  io.template bits<kRuns>(16 * kFormat.bits + 2, 0, 8, block.scales);
  if constexpr (kFormat.has_minimum) {
    io.template bits<2>(kFormat.bytes - kRuns - 2, 0, 8, block.minimum);
    io.template bits<kRuns>(kFormat.bytes - kRuns, 0, 8, block.minimums);
  }
}

template <DType kType>
void block_layout(const auto& io, auto& block) {
  using enum DType;
  if constexpr (block_format(kType).size == 32) {
    small_block_layout<kType>(io, block);
  } else if constexpr (block_format(kType).gguf_type < 0) {
    half_block_layout<kType>(io, block);
  } else if constexpr (kType == q2_k) {
    io.template bits<16>(0, 0, 4, block.scales);
    io.template bits<16>(0, 4, 4, block.minimums);
    level_plane<32>(io, 16, 2, 8, block.levels);
    io.template bits<2>(80, 0, 8, block.scale);
    io.template bits<2>(82, 0, 8, block.minimum);
  } else if constexpr (kType == q3_k) {
    level_plane<32>(io, 0, 1, 8, block.levels, 2);
    level_plane<32>(io, 32, 2, 8, block.levels);
    level_plane<8>(io, 96, 4, 2, block.scales);
    level_plane<4>(io, 104, 2, 4, block.scales, 4);
    io.template bits<2>(108, 0, 8, block.scale);
  } else if constexpr (kType == q4_k) {
    six_bit_header(io, block);
    level_plane<32>(io, 16, 4, 8, block.levels);
  } else if constexpr (kType == q5_k) {
    six_bit_header(io, block);
    level_plane<32>(io, 16, 1, 8, block.levels, 4);
    level_plane<32>(io, 48, 4, 8, block.levels);
  } else if constexpr (kType == q6_k) {
    level_plane<64>(io, 0, 4, 4, block.levels);
    level_plane<32>(io, 128, 2, 8, block.levels, 4);
    io.template signed_bytes<16>(192, block.scales);
    io.template bits<2>(208, 0, 8, block.scale);
  } else {
    static_assert(kType == iq4_xs);
    io.template bits<2>(0, 0, 8, block.scale);
    level_plane<1>(io, 2, 2, 8, block.scales, 4);
    level_plane<1>(io, 4, 4, 8, block.scales);
    level_plane<16>(io, 8, 4, 16, block.levels);
  }
}

template <class Io, class Fields, size_t... kIndex>
void apply_layout(const BlockFormat& format, const Io& io, Fields& fields,
                  std::index_sequence<kIndex...> /*formats*/) {
  ((format.gguf_type == kBlockFormats[kIndex].gguf_type &&
    (block_layout<block_type(kIndex)>(io, fields), true)) ||
   ...);
}

constexpr auto kEachFormat = std::make_index_sequence<std::size(kBlockFormats)>();

float widened_half(const uint8_t* bytes) {
  float value = 0;
  convert_elements(bytes, DType::f16, &value, DType::f32, 1);
  return value;
}

template <int kWidth>
void pack_plane(const uint8_t* levels, int place, uint32_t* words, int64_t stride) {
  constexpr int kEach = 8 / kWidth;
  constexpr uint32_t kMask = 0x01010101U * ((1U << kWidth) - 1);
  for (int64_t word = 0; word < kWidth; ++word) {
    uint32_t packed = 0;
    for (int i = 0; i < kEach; ++i) {
      uint32_t four = 0;
      std::memcpy(&four, levels + 4 * (word * kEach + i), 4);
      packed |= (four >> place & kMask) << (i * kWidth);
    }
    words[word * stride] = packed;
  }
}

}  // namespace

void read_block(const BlockFormat& format, const char* bytes, BlockFields& fields) {
  std::memset(&fields, 0, offsetof(BlockFields, levels) + format.size);
  apply_layout(format, BlockReading{reinterpret_cast<const uint8_t*>(bytes)}, fields, kEachFormat);
}

void write_block(const BlockFormat& format, const BlockFields& fields, char* bytes) {
  std::fill_n(bytes, format.bytes, 0);
  apply_layout(format, BlockWriting{reinterpret_cast<uint8_t*>(bytes)}, fields, kEachFormat);
}

void block_weights(const BlockFormat& format, const BlockFields& fields, float* weights) {
  const float scale =
      format.has_exponent ? std::ldexp(1.0F, fields.scale[0] - 128) : widened_half(fields.scale);
  const float minimum = format.has_minimum ? widened_half(fields.minimum) : 0;
  const bool has_runs = run_scales(format) > 0;
  for (int run = 0; run < format.size / format.run; ++run) {
    const float step = has_runs ? scale * static_cast<float>(fields.scales[run] - format.scale_zero) : scale;
    const float offset = has_runs ? minimum * static_cast<float>(fields.minimums[run]) : -minimum;
    for (int i = run * format.run; i < (run + 1) * format.run; ++i) {
      const int level = format.has_table ? format.table[fields.levels[i]] : fields.levels[i];
      weights[i] = step * static_cast<float>(level - format.zero) - offset;
    }
  }
}

void pack_levels(const BlockFormat& format, const uint8_t* levels, uint32_t* words, int64_t stride) {
  const int low = low_bits(format);
  if (low == 8) pack_plane<8>(levels, 0, words, stride);
  if (low == 4) pack_plane<4>(levels, 0, words, stride);
  if (low == 2) pack_plane<2>(levels, 0, words, stride);
  if (format.bits - low == 2) pack_plane<2>(levels, low, words + low * stride, stride);
  if (format.bits - low == 1) pack_plane<1>(levels, low, words + low * stride, stride);
}

}  // namespace shoal
