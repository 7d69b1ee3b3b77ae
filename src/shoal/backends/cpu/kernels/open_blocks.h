// Weights in the formats of tensor/block_format.h, opened into the one form that is multiplied.
#pragma once

#include "shoal/backends/cpu/kernels/lookahead.h"
#include "shoal/backends/cpu/kernels/quantize.h"

namespace shoal::cpu {
namespace {

constexpr int kGroupSteps = kQuantizedGroup / 4;
constexpr int64_t kPanelBytes = 4 * kQuantizedPanel;  // of a word of each column
constexpr size_t kFormatCount = sizeof(kBlockFormats) / sizeof(BlockFormat);

// One group of kLanes columns. A weight is scale * level - offset, with the second of each for the second
// half of the group, if the format's runs are that short.
struct OpenGroup {
  Words levels[kGroupSteps];
  Vec scales[2], offsets[2];
};

using LaneBytes [[gnu::vector_size(kLanes)]] = uint8_t;

SHOAL_INLINE Words widen_bytes(const uint8_t* bytes) {
#if SHOAL_LANES == 16 && defined(__AVX512F__)
  return __builtin_bit_cast(Words, _mm512_maskz_cvtepu8_epi32(0xffff, read<__m128i>(bytes)));
#elif SHOAL_LANES == 8 && defined(__AVX2__)
  return __builtin_bit_cast(Words, _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read<int64_t>(bytes))));
#else
  return __builtin_convertvector(read<LaneBytes>(bytes), Words);
#endif
}

SHOAL_INLINE Vec widen_halves(const uint8_t* bytes) {
#if SHOAL_LANES == 16 && defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, read<__m256i>(bytes));
#elif SHOAL_LANES == 8 && defined(__F16C__)
  return _mm256_cvtph_ps(read<__m128i>(bytes));
#elif SHOAL_LANES == 4 && defined(__aarch64__)
  return vcvt_f32_f16(read<float16x4_t>(bytes));
#else
  const Words bits = zero_extend(read<Halves>(bytes));
  const Words exponent = bits & 0x7c00U;
  const Words bias = exponent == 0x7c00U ? Words{} + (224U << 23) : Words{} + (112U << 23);
  const Vec size =
      exponent == 0 ? to_floats(as_ints(bits & 0x3ffU)) * 0x1p-24F : as_vec(((bits & 0x7fffU) << 13) + bias);
  return as_vec(as_words(size) | (bits & 0x8000U) << 16);
#endif
}

// Replaces each byte, which is below 16.
SHOAL_INLINE Words looked_up(Words levels, const uint8_t* table) {
#if SHOAL_LANES == 16 && defined(__AVX512BW__)
  return __builtin_bit_cast(Words,
                            _mm512_shuffle_epi8(_mm512_maskz_broadcast_i32x4(0xffff, read<__m128i>(table)),
                                                __builtin_bit_cast(__m512i, levels)));
#elif SHOAL_LANES == 8 && defined(__AVX2__)
  return __builtin_bit_cast(Words, _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(read<__m128i>(table)),
                                                       __builtin_bit_cast(__m256i, levels)));
#elif SHOAL_LANES == 4 && defined(__aarch64__)
  return as<Words>(vqtbl1q_u8(read<uint8x16_t>(table), as<uint8x16_t>(levels)));
#else
  uint8_t bytes[sizeof(Words)];
  write(bytes, levels);
  for (uint8_t& byte : bytes) byte = table[byte];
  return read<Words>(bytes);
#endif
}

// Where a vector of columns has its weights.
struct BlockColumns {
  BlockColumns() = default;
  SHOAL_INLINE BlockColumns(const QuantizedMatrix& weights, int64_t column, const BlockFormat& format)
      : levels(weights.levels_of(column, 0)),
        headers(weights.headers_of(column, format)),
        lane(column % kQuantizedPanel) {}

  const uint8_t* levels;
  const uint8_t* headers;
  int64_t lane;
};

// Four levels of each column, of which a plane has kWidth bits; they belong from bit kPlace up.
template <int kWidth, int kPlace>
SHOAL_INLINE Words plane_bits(const uint8_t* plane, int step) {
  const auto packed = read<Words>(plane + step * kWidth / 8 * kPanelBytes);
  const int shift = step * kWidth % 8 - kPlace;
  if constexpr (kWidth == 8) return packed;
  return (shift >= 0 ? packed >> shift : packed << -shift) & 0x01010101U * ((1U << kWidth) - 1) << kPlace;
}

template <size_t kIndex>
SHOAL_INLINE Words open_levels(const BlockColumns& from, int64_t group, int step) {
  constexpr const BlockFormat& kFormat = kBlockFormats[kIndex];
  constexpr int kLow = low_bits(kFormat);
  constexpr int kHigh = kFormat.bits - kLow;
  const uint8_t* planes = from.levels + group * kFormat.bits * kPanelBytes;
  Words levels = plane_bits<kLow, 0>(planes, step);
  if constexpr (kHigh > 0) levels |= plane_bits<kHigh, kLow>(planes + kLow * kPanelBytes, step);
  return kFormat.has_table ? looked_up(levels, kFormat.table) : levels;
}

template <size_t kIndex>
SHOAL_INLINE void open_scales(const BlockColumns& from, int64_t group, OpenGroup& open) {
  constexpr const BlockFormat& kFormat = kBlockFormats[kIndex];
  constexpr uint64_t kGroups = kFormat.size / kQuantizedGroup;
  constexpr int64_t kRuns = kQuantizedGroup / kFormat.run;
  constexpr uint64_t kHeader = header_bytes(kFormat) * kQuantizedPanel;
  const uint8_t* header = from.headers + group / kGroups * kHeader;
  Vec scale;
  if constexpr (kFormat.has_exponent) {
    scale = as_vec(widen_bytes(header + from.lane) << 23) * 0.5F;
  } else {
    scale = widen_halves(header + 2 * from.lane);
  }
  Vec minimum{};
  if constexpr (kFormat.has_minimum) minimum = widen_halves(header + 2 * (kQuantizedPanel + from.lane));
  const uint8_t* of_runs =
      header + ((kFormat.has_minimum ? 4 : 2) + group % kGroups * kRuns) * kQuantizedPanel + from.lane;
  SHOAL_UNROLL
  for (int64_t run = 0; run < kRuns; ++run) {
    const auto field = [=](int64_t skipped) SHOAL_INLINE_LAMBDA {
      return as_ints(widen_bytes(of_runs + (skipped + run) * kQuantizedPanel));
    };
    open.scales[run] = kGroups > 1 ? scale * to_floats(field(0) - kFormat.scale_zero) : scale;
    if constexpr (kFormat.has_minimum) {
      open.offsets[run] = kGroups > 1 ? minimum * to_floats(field(run_scales(kFormat))) : -minimum;
    } else {
      open.offsets[run] = open.scales[run] * static_cast<float>(kFormat.zero);
    }
  }
}

// It also asks for the levels and the header that lie `ahead` groups further on.
template <size_t kIndex>
SHOAL_INLINE void open_group(const BlockColumns& from, int64_t group, int64_t ahead, OpenGroup& open) {
  constexpr const BlockFormat& kFormat = kBlockFormats[kIndex];
  constexpr uint64_t kGroups = kFormat.size / kQuantizedGroup;
  SHOAL_UNROLL
  for (int line = 0; line < kFormat.bits; ++line)
    prefetch_past(from.levels, ((group + ahead) * kFormat.bits + line) * kPanelBytes);
  prefetch_past(from.headers, (group + ahead + kGroups) * header_bytes(kFormat) * kQuantizedPanel / kGroups);
  SHOAL_UNROLL
  for (int step = 0; step < kGroupSteps; ++step) open.levels[step] = open_levels<kIndex>(from, group, step);
  open_scales<kIndex>(from, group, open);
}

// Groups first up to first + count, into every `stride`th of `open`.
using GroupOpener = void (*)(const BlockColumns& from, int64_t first, int64_t count, int64_t ahead,
                             OpenGroup* open, int64_t stride);

template <size_t kIndex>
void open_groups(const BlockColumns& columns, int64_t first, int64_t count, int64_t ahead,
                 OpenGroup* __restrict open, int64_t stride) {
  const BlockColumns from = columns;
  for (int64_t i = 0; i < count; ++i) open_group<kIndex>(from, first + i, ahead, open[i * stride]);
}

template <size_t kIndex>
void open_square_of(const QuantizedMatrix& from, int64_t column, int64_t input, Vec* __restrict weights) {
  const BlockColumns columns(from, column, kBlockFormats[kIndex]);
  const int64_t group = input / kQuantizedGroup;
  const auto first = static_cast<int>(input % kQuantizedGroup);
  OpenGroup open;
  open_scales<kIndex>(columns, group, open);
  const int run = first / kBlockFormats[kIndex].run;
  SHOAL_UNROLL
  for (int i = 0; i < kLanes; i += 4) {
    const Words four = open_levels<kIndex>(columns, group, (first + i) / 4);
    SHOAL_UNROLL
    for (int byte = 0; byte < 4; ++byte)
      weights[i + byte] =
          to_floats(as_ints(four >> (8 * byte) & 0xffU)) * open.scales[run] - open.offsets[run];
  }
}

template <size_t... kIndex>
SHOAL_INLINE auto square_opener(int format, std::index_sequence<kIndex...> /*formats*/) {
  static constexpr decltype(&open_square_of<0>) kOpeners[] = {open_square_of<kIndex>...};
  return kOpeners[format];
}

// weights[i] gets input `input + i` of kLanes columns, for kLanes inputs. Both starts are multiples of
// kLanes.
SHOAL_INLINE void open_square(const QuantizedMatrix& from, int64_t column, int64_t input, Vec* weights) {
  square_opener(from.format, std::make_index_sequence<kFormatCount>())(from, column, input, weights);
}

}  // namespace
}  // namespace shoal::cpu
