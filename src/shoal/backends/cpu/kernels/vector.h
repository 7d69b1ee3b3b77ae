// Vectors of SHOAL_LANES floats, on the compiler's vector extensions.
//
// Each instruction set's source file defines SHOAL_LANES and includes table.h. Everything in this folder has
// internal linkage and calls nothing from the standard library, so no wide instruction can leak out of it.
// Any width compiles for any CPU, which is how the tests run the 16-lane code on machines without AVX-512.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <utility>

#include "shoal/backends/cpu/kernels.h"

namespace shoal::cpu {
namespace {

constexpr int64_t kLanes = SHOAL_LANES;
constexpr auto kEachLane = std::make_index_sequence<kLanes>{};

using Vec [[gnu::vector_size(4 * kLanes)]] = float;
using Ints [[gnu::vector_size(4 * kLanes)]] = int32_t;
using Words [[gnu::vector_size(4 * kLanes)]] = uint32_t;
using Halves [[gnu::vector_size(2 * kLanes)]] = uint16_t;

#define SHOAL_INLINE [[gnu::always_inline]] inline
#define SHOAL_INLINE_LAMBDA __attribute__((always_inline))
#define SHOAL_UNROLL _Pragma("GCC unroll 16")

constexpr int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

SHOAL_INLINE Vec as_vec(Words words) { return __builtin_bit_cast(Vec, words); }
SHOAL_INLINE Words as_words(Vec vec) { return __builtin_bit_cast(Words, vec); }
SHOAL_INLINE Vec splat(float value) { return value - Vec{}; }
SHOAL_INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }
SHOAL_INLINE Vec plus(Vec a, Vec b) { return a + b; }

// Reads `bytes` bytes; the lanes past them are zero.
template <class V>
SHOAL_INLINE V read(const void* from, int64_t bytes = sizeof(V)) {
  if (bytes == sizeof(V)) {
    V whole;
    __builtin_memcpy(&whole, from, sizeof(V));
    return whole;
  }
  V part{};
  __builtin_memcpy(&part, from, bytes);
  return part;
}

template <class V>
SHOAL_INLINE void write(void* to, V value, int64_t bytes = sizeof(V)) {
  if (bytes == sizeof(V)) {
    __builtin_memcpy(to, &value, sizeof(V));
  } else {
    const V part = value;  // a copy, so that `value` itself can stay in a register
    __builtin_memcpy(to, &part, bytes);
  }
}

// GCC 12 converts a vector in two halves; these are the single instructions.
SHOAL_INLINE Words zero_extend(Halves halves) {
#if SHOAL_LANES == 16 && defined(__AVX512F__)
  return __builtin_bit_cast(Words, _mm512_maskz_cvtepu16_epi32(0xffff, __builtin_bit_cast(__m256i, halves)));
#elif SHOAL_LANES == 8 && defined(__AVX2__)
  return __builtin_bit_cast(Words, _mm256_cvtepu16_epi32(__builtin_bit_cast(__m128i, halves)));
#else
  return __builtin_convertvector(halves, Words);
#endif
}

SHOAL_INLINE Halves round_to_bf16(Vec value) {
  const Words bits = as_words(value);
  const Words rounded = bits + 0x7fffU + ((bits >> 16) & 1U);
  const Ints is_nan = __builtin_bit_cast(Ints, bits & 0x7fffffffU) > 0x7f800000;
  return __builtin_convertvector((is_nan ? bits | 0x400000U : rounded) >> 16, Halves);
}

SHOAL_INLINE Vec load(Floats from, int64_t count = kLanes) {
  if (from.bf16) return as_vec(zero_extend(read<Halves>(from.data, 2 * count)) << 16);
  return read<Vec>(from.data, 4 * count);
}

SHOAL_INLINE Vec load(Floats from, int64_t index, int64_t count) {
  if (from.bf16) return load({static_cast<uint16_t*>(from.data) + index, true}, count);
  return read<Vec>(static_cast<float*>(from.data) + index, 4 * count);
}

SHOAL_INLINE void store(Floats to, int64_t index, int64_t count, Vec value) {
  if (to.bf16) {
    write(static_cast<uint16_t*>(to.data) + index, round_to_bf16(value), 2 * count);
  } else {
    write(static_cast<float*>(to.data) + index, value, 4 * count);
  }
}

// Calls body(index, count) over [0, size). The count is the constant kLanes in all calls but the last.
template <class Body>
SHOAL_INLINE void for_each_vector(int64_t size, const Body& body) {
  int64_t index = 0;
  for (; index + kLanes <= size; index += kLanes) body(index, kLanes);
  if (index < size) body(index, size - index);
}

template <size_t... kLane>
SHOAL_INLINE Ints lane_numbers(std::index_sequence<kLane...> /*lanes*/) {
  return Ints{kLane...};
}

// The first `count` lanes of `value`, and `rest` in the others.
SHOAL_INLINE Vec first_lanes(Vec value, int64_t count, float rest = 0) {
  if (count == kLanes) return value;
  return lane_numbers(kEachLane) < static_cast<int32_t>(count) ? value : splat(rest);
}

template <size_t kDistance, size_t... kLane>
SHOAL_INLINE Vec swap_lanes(Vec value, std::index_sequence<kLane...> /*lanes*/) {
  return __builtin_shufflevector(value, value, (kLane ^ kDistance)...);
}

template <size_t kDistance = kLanes / 2>
SHOAL_INLINE float sum_of(Vec value) {
  if constexpr (kDistance == 0) {
    return value[0];
  } else {
    return sum_of<kDistance / 2>(value + swap_lanes<kDistance>(value, kEachLane));
  }
}

template <size_t kDistance = kLanes / 2>
SHOAL_INLINE float max_of(Vec value) {
  if constexpr (kDistance == 0) {
    return value[0];
  } else {
    return max_of<kDistance / 2>(larger(value, swap_lanes<kDistance>(value, kEachLane)));
  }
}

// One round of a transposition: exchanges the off-diagonal blocks of kBlock lanes between two rows.
template <size_t kBlock, size_t... kLane>
SHOAL_INLINE void swap_blocks(Vec& upper, Vec& lower, std::index_sequence<kLane...> /*lanes*/) {
  const Vec a = upper;
  const Vec b = lower;
  upper = __builtin_shufflevector(a, b, ((kLane & kBlock) != 0 ? kLanes + kLane - kBlock : kLane)...);
  lower = __builtin_shufflevector(a, b, ((kLane & kBlock) != 0 ? kLanes + kLane : kLane + kBlock)...);
}

template <size_t kBlock = kLanes / 2>
SHOAL_INLINE void transpose(Vec* rows) {
  if constexpr (kBlock > 0) {
    SHOAL_UNROLL
    for (int64_t row = 0; row < kLanes; ++row) {
      if ((row & kBlock) == 0) swap_blocks<kBlock>(rows[row], rows[row + kBlock], kEachLane);
    }
    transpose<kBlock / 2>(rows);
  }
}

// Lane i of the result folds the lanes of parts[i].
template <Vec kFold(Vec, Vec), size_t kCount = kLanes>
SHOAL_INLINE Vec fold_by_lane(const Vec* parts) {
  if constexpr (kCount == 1) {
    return parts[0];
  } else {
    Vec first = fold_by_lane<kFold, kCount / 2>(parts);
    Vec second = fold_by_lane<kFold, kCount / 2>(parts + kCount / 2);
    swap_blocks<kCount / 2>(first, second, kEachLane);
    return kFold(first, second);
  }
}

SHOAL_INLINE Vec square_root(Vec value) {
#if SHOAL_LANES == 16 && defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, value);
#elif SHOAL_LANES == 8 && defined(__AVX2__)
  return _mm256_sqrt_ps(value);
#elif SHOAL_LANES == 4 && defined(__aarch64__)
  return vsqrtq_f32(value);
#else
  for (int lane = 0; lane < kLanes; ++lane) value[lane] = __builtin_sqrtf(value[lane]);
  return value;
#endif
}

// The exponential of arguments up to 88, within 2 ulp. Below -60 the result is 0: such values add nothing to
// a sum, and products of them would be subnormal, which is slow.
SHOAL_INLINE Vec decay(Vec x) {
  constexpr float kRoundingShift = 0x1.8p23F + 127;  // adding it leaves the biased exponent in the low bits
  const Vec shifted = x * 1.44269504F + kRoundingShift;
  const Vec power = shifted - kRoundingShift;
  const Vec r = x - power * 0.693359375F + power * 2.12194440e-4F;  // ln 2, in two parts
  // A minimax fit, with a relative error of 4e-9.
  Vec series = r * 0.0013814602F + 0.0083687153F;
  series = series * r + 0.0416683879F;
  series = series * r + 0.166665206F;
  series = series * r + 0.499999934F;
  series = series * r + 1.0F;
  series = series * r + 1.0F;
  return x < -60.0F ? Vec{} : series * as_vec(as_words(shifted) << 23);
}

// The same for any argument; those above 88 count as 88.
SHOAL_INLINE Vec exponential(Vec x) { return decay(x > 88.0F ? splat(88.0F) : x); }

}  // namespace
}  // namespace shoal::cpu
