// Turning weights and activations into integers. kernels.h describes how quantised weights are laid out.
#pragma once

#include "shoal/backends/cpu/kernels/vector.h"

namespace shoal::cpu {
namespace {

// AVX2 has no byte product that is safe from overflow at 8 bits. Its 16-bit one is as fast as the detours.
#if SHOAL_LANES == 8 && defined(__AVX2__)
#define SHOAL_AVX2_INTEGERS
template <int kBits>
constexpr bool kWideInputs = kBits == 8;
#else
template <int kBits>
constexpr bool kWideInputs = false;
#endif

// One group of one row of activations: kQuantizedGroup bytes, or as many 16-bit integers with the middle
// two of every four exchanged, so that they pair up with the even and then the odd bytes of the weights.
template <int kBits>
struct InputGroup {
  float scale;
  float sum;  // of the values as rounded
  uint32_t words[kWideInputs<kBits> ? kQuantizedGroup / 2 : kQuantizedGroup / 4];
};
static_assert(sizeof(InputGroup<8>) <= kQuantizedInputBytes);

SHOAL_INLINE Vec smaller(Vec a, Vec b) { return a < b ? a : b; }
SHOAL_INLINE Vec clamped(Vec value, float least, float most) {
  return smaller(larger(value, splat(least)), splat(most));
}
SHOAL_INLINE Vec nearest_whole(Vec value) { return value + 0x1.8p23F - 0x1.8p23F; }
SHOAL_INLINE Ints to_ints(Vec value) { return __builtin_convertvector(value, Ints); }
SHOAL_INLINE Vec to_floats(Ints value) { return __builtin_convertvector(value, Vec); }
SHOAL_INLINE Ints as_ints(Words words) { return __builtin_bit_cast(Ints, words); }

SHOAL_INLINE Vec scale_of(Words code) { return as_vec((code << 12) + kQuantizedScaleBias); }

template <int kBits>
SHOAL_INLINE Vec zero_point_of(Words code) {
  return kBits == 8 ? splat(128) : to_floats(as_ints(code & 15U));
}

template <size_t... kLane>
SHOAL_INLINE Vec exchange_middle_lanes(Vec value, std::index_sequence<kLane...> /*lanes*/) {
  return __builtin_shufflevector(value, value, (kLane % 4 == 1 || kLane % 4 == 2 ? kLane ^ 3 : kLane)...);
}

template <int kBits>
void quantize_input_row(Floats x, int64_t depth, void* row) {
  using Bytes [[gnu::vector_size(kLanes)]] = int8_t;
  constexpr int64_t kVectors = kQuantizedGroup / kLanes;
  constexpr float kLargest = kWideInputs<kBits> ? 32767 : 127;
  auto* group = static_cast<InputGroup<kBits>*>(row);
  for (int64_t first = 0; first < depth; first += kQuantizedGroup, ++group) {
    Vec values[kVectors];
    Vec magnitude = splat(1e-30F);
    SHOAL_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const int64_t at = first + v * kLanes;
      values[v] = at + kLanes <= depth ? load(x, at, kLanes) : at < depth ? load(x, at, depth - at) : Vec{};
      magnitude = larger(magnitude, larger(values[v], -values[v]));
    }
    const float scale = max_of(magnitude) * (1 / kLargest);
    const float inverse = 1 / scale;
    Vec sum{};
    SHOAL_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const Vec whole = nearest_whole(values[v] * inverse);
      sum += whole;  // also carries a NaN through, which the integers would lose
      if constexpr (kWideInputs<kBits>) {
        write(group->words + v * kLanes / 2,
              __builtin_convertvector(to_ints(exchange_middle_lanes(whole, kEachLane)), Halves));
      } else {
        // In one step, GCC 12 would narrow lane by lane under AVX2.
        const Halves halves = __builtin_convertvector(to_ints(whole), Halves);
        write(group->words + v * kLanes / 4, __builtin_convertvector(halves, Bytes));
      }
    }
    group->scale = scale;
    group->sum = sum_of(sum) * scale;
  }
}

void quantize_inputs(Floats x, int64_t depth, int bits, void* row) {
  (bits == 8 ? quantize_input_row<8> : quantize_input_row<4>)(x, depth, row);
}

// One group of weights for kLanes output columns, a column in each lane.
struct WeightGroup {
  Vec values[kQuantizedGroup];
};

SHOAL_INLINE WeightGroup read_weight_group(const Matrix from, int64_t columns, int64_t depth) {
  WeightGroup group;
  for (int64_t k = 0; k < kQuantizedGroup; k += kLanes) {
    Vec* square = group.values + k;
    const bool turns = from.column_stride == 1;
    const int64_t lines = turns ? columns : depth - k;
    const int64_t length = lesser(kLanes, turns ? depth - k : columns);
    for (int64_t line = 0; line < kLanes; ++line) {
      square[line] =
          line < lines && length > 0 ? load(turns ? from.at(line, k) : from.at(0, k + line), length) : Vec{};
    }
    if (turns) transpose(square);
  }
  return group;
}

// The code whose scale is nearest to `scale`, or, with `round_up`, the first above it.
SHOAL_INLINE Words scale_code(Vec scale, bool round_up) {
  const Vec bounded = smaller(larger(scale, scale_of(Words{} + 16U)), scale_of(Words{} + 0xffe0U));
  return (as_words(bounded) - kQuantizedScaleBias + (round_up ? 0xfffU : 0x800U)) >> 12;
}

template <int kBits>
SHOAL_INLINE Vec level_of(Vec value, Vec inverse_scale, Vec zero_point) {
  return clamped(nearest_whole(value * inverse_scale) + zero_point, 0, (1 << kBits) - 1);
}

// Tries steps a little either side of the one that spans the group, each with the two zero points nearest
// to centring it, and keeps the pair with the least squared error.
SHOAL_INLINE Words best_int4_code(const WeightGroup& group, Vec least, Vec most) {
  Words best{};
  Vec best_error = splat(__builtin_inff());
  constexpr float kSteps[] = {14.6F, 15.0F, 15.4F, 15.8F, 16.2F};
  constexpr float kNudges[] = {-0.5F, 0.5F};
  for (const float steps : kSteps) {
    const Words spanning = scale_code((most - least) / steps, false);
    const Vec centre = 7.5F - (most + least) * 0.5F / scale_of(spanning);
    for (const float nudge : kNudges) {
      const Vec zero_point = clamped(nearest_whole(centre + nudge), 0, 15);
      const Words low_bits = __builtin_bit_cast(Words, to_ints(zero_point));
      const Words code = ((spanning - low_bits + 8U) & ~15U) | low_bits;
      const Vec scale = scale_of(code);
      const Vec inverse = 1.0F / scale;
      Vec error{};
      for (const Vec value : group.values) {
        const Vec miss = (level_of<4>(value, inverse, zero_point) - zero_point) * scale - value;
        error += miss * miss;
      }
      best = error < best_error ? code : best;
      best_error = smaller(error, best_error);
    }
  }
  return best;
}

template <int kBits>
void quantize_weight_group(const WeightGroup& group, uint8_t* levels, uint16_t* codes) {
  Vec least{};
  Vec most{};
  for (const Vec value : group.values) {
    least = smaller(least, value);
    most = larger(most, value);
  }
  const Words code =
      kBits == 8 ? scale_code(larger(most, -least) / 127.0F, true) : best_int4_code(group, least, most);
  write(codes, __builtin_convertvector(code, Halves));
  const Vec inverse = 1.0F / scale_of(code);
  constexpr int64_t kPerWord = 32 / kBits;
  for (int64_t word = 0; word < kQuantizedGroup / kPerWord; ++word) {
    Words packed{};
    SHOAL_UNROLL
    for (int64_t i = 0; i < kPerWord; ++i) {
      const Vec level =
          level_of<kBits>(group.values[word * kPerWord + i], inverse, zero_point_of<kBits>(code));
      packed |= __builtin_bit_cast(Words, to_ints(level)) << (i % 4 * 8 + i / 4 * 4);
    }
    write(levels + word * kQuantizedPanel * 4, packed);
  }
}

void quantize_panel(const Matrix& weights, int64_t columns, int64_t depth, const QuantizedMatrix& to,
                    int64_t panel) {
  for (int64_t group = 0; group < to.groups; ++group) {
    for (int64_t column = panel * kQuantizedPanel; column < (panel + 1) * kQuantizedPanel; column += kLanes) {
      const int64_t k = group * kQuantizedGroup;
      (to.bits == 8 ? quantize_weight_group<8>
                    : quantize_weight_group<4>)(read_weight_group(weights.from(column, k), columns - column,
                                                                  depth - k),
                                                to.levels_of(column, group), to.codes_of(column, group));
    }
  }
}

}  // namespace
}  // namespace shoal::cpu
