// Turning weights and activations into integers. kernels.h describes how quantised weights are laid out.
#pragma once

#include "shoal/backends/cpu/kernels/integer_dots.h"

namespace shoal::cpu {
namespace {

// One group of one row of activations.
struct InputGroup {
  float scale;
  // What the weights' zero points are owed. For int8 it is the integer that the sums start from, and
  // otherwise the f32 sum of the values as rounded.
  uint32_t offset;
  uint32_t words[kQuantizedGroup / 4];
};

// What rounding left over of one group. A row's groups are followed by a 32-bit count, and that many of
// these.
struct Remainder {
  int32_t group;
  InputGroup values;
};
static_assert(quantized_row_bytes(kRefinedErrorRatio) >=
              kRefinedErrorRatio * sizeof(InputGroup) + 4 + sizeof(Remainder));

SHOAL_INLINE Vec smaller(Vec a, Vec b) { return a < b ? a : b; }
SHOAL_INLINE Vec clamped(Vec value, float least, float most) {
  return smaller(larger(value, splat(least)), splat(most));
}
SHOAL_INLINE Vec nearest_whole(Vec value) { return value + 0x1.8p23F - 0x1.8p23F; }
SHOAL_INLINE Ints to_ints(Vec value) { return __builtin_convertvector(value, Ints); }
SHOAL_INLINE Vec to_floats(Ints value) { return __builtin_convertvector(value, Vec); }

SHOAL_INLINE Vec scale_of(Words code) { return as_vec((code << 12) + kQuantizedScaleBias); }

template <int kBits>
SHOAL_INLINE Vec zero_point_of(Words code) {
  return kBits == 8 ? splat(128) : to_floats(as_ints(code & 15U));
}

constexpr int64_t kGroupVectors = kQuantizedGroup / kLanes;

SHOAL_INLINE void write_bytes(const Ints (&values)[kGroupVectors], uint32_t* words) {
#if SHOAL_LANES == 8 && defined(__AVX2__)
  const auto part = [&](int v) SHOAL_INLINE_LAMBDA { return __builtin_bit_cast(__m256i, values[v]); };
  const __m256i bytes =
      _mm256_packs_epi16(_mm256_packs_epi32(part(0), part(1)), _mm256_packs_epi32(part(2), part(3)));
  write(words, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
#else
  using Bytes [[gnu::vector_size(kLanes)]] = int8_t;
  SHOAL_UNROLL
  for (int64_t v = 0; v < kGroupVectors; ++v)
    write(words + v * kLanes / 4, __builtin_convertvector(__builtin_convertvector(values[v], Halves), Bytes));
#endif
}

// The size of step at which a value just fits.
template <int kBits>
SHOAL_INLINE Vec least_step(Vec value) {
  const Vec size = as_vec(as_words(value) & 0x7fffffffU);
#ifdef SHOAL_PAIRED_BYTES
  // Neighbouring byte products are added in 16 bits, which hold 255 * 128. Sharing that range between the
  // neighbours costs half a bit at most sizes, and is 30% faster than widening to 16 bits.
  if constexpr (kBits == 8) return (size + swap_lanes<1>(size, kEachLane)) * (1.0F / 126);
#endif
  return size * (1.0F / 127);
}

// Up to kLanes groups at a time, so that their maxima, divisions and sums share instructions.
template <int kBits, bool kHasSums = kBits == 4>
SHOAL_INLINE void quantize_input_groups(Floats x, int64_t count, InputGroup* groups) {
  const int64_t group_count = divide_up(count, kQuantizedGroup);
  Vec values[kLanes * kGroupVectors];
  for (int64_t v = count / kLanes; v < group_count * kGroupVectors; ++v) values[v] = Vec{};
  for_each_vector(
      count, [&](int64_t i, int64_t lanes) SHOAL_INLINE_LAMBDA { values[i / kLanes] = load(x, i, lanes); });
  Vec parts[kLanes];
  for (int64_t group = 0; group < kLanes; ++group) {
    Vec step = splat(1e-30F);
    SHOAL_UNROLL
    for (int64_t v = 0; v < kGroupVectors; ++v) {
      if (group < group_count) step = larger(step, least_step<kBits>(values[group * kGroupVectors + v]));
    }
    parts[group] = step;
  }
  const Vec steps = fold_by_lane<larger>(parts);
  const Vec inverses = 1.0F / steps;
  for (int64_t group = 0; group < group_count; ++group) {
    Ints levels[kGroupVectors];
    Vec sum{};
    SHOAL_UNROLL
    for (int64_t v = 0; v < kGroupVectors; ++v) {
      const Vec whole = nearest_whole(values[group * kGroupVectors + v] * inverses[group]);
      sum += whole;
      levels[v] = to_ints(whole);
    }
    parts[group] = sum;
    write_bytes(levels, groups[group].words);
  }
  const Vec sums = fold_by_lane<plus>(parts);
  const Vec scales = steps + sums * 0.0F;  // carries a NaN through, which the integers would lose
  const Words offsets =
      kHasSums ? as_words(sums * steps) : __builtin_bit_cast(Words, to_ints(sums * -128.0F));
  for (int64_t group = 0; group < group_count; ++group) {
    groups[group].scale = scales[group];
    groups[group].offset = offsets[group];
  }
}

void add_remainders(Floats x, int64_t depth, InputGroup* groups) {
  const int64_t count = divide_up(depth, kQuantizedGroup);
  float error = 0;
  for (int64_t group = 0; group < count; ++group) error += groups[group].scale * groups[group].scale;
  const float threshold = error * kRefinedErrorRatio / static_cast<float>(count);
  auto* found = reinterpret_cast<int32_t*>(groups + count);
  auto* remainders = reinterpret_cast<Remainder*>(found + 1);
  *found = 0;
  for (int32_t group = 0; group < count && *found < count / kRefinedErrorRatio; ++group) {
    const float scale = groups[group].scale;
    if (!(scale * scale > threshold)) continue;
    const int64_t size = lesser(kQuantizedGroup, depth - group * kQuantizedGroup);
    float left[kQuantizedGroup];
    for (int64_t i = 0; i < kQuantizedGroup; ++i)
      left[i] = scale * static_cast<float>(reinterpret_cast<const int8_t*>(groups[group].words)[i]);
    for_each_vector(size, [&](int64_t i, int64_t lanes) SHOAL_INLINE_LAMBDA {
      write(left + i, load(x, group * kQuantizedGroup + i, lanes) - read<Vec>(left + i));
    });
    Remainder& remainder = remainders[(*found)++];
    remainder.group = group;
    quantize_input_groups<8>(f32_at(left), kQuantizedGroup, &remainder.values);
  }
}

template <int kBits, bool kHasSums = kBits == 4>
void quantize_input_row(Floats x, int64_t depth, void* row) {
  constexpr int64_t kStep = kLanes * kQuantizedGroup;
  for (int64_t first = 0; first < depth; first += kStep) {
    quantize_input_groups<kBits, kHasSums>(x + first, lesser(kStep, depth - first),
                                           static_cast<InputGroup*>(row) + first / kQuantizedGroup);
  }
  if constexpr (!kHasSums) add_remainders(x, depth, static_cast<InputGroup*>(row));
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
