// The instruction peak: each kind of product's arithmetic, on values that are at hand.
#pragma once

#include "shoal/backends/cpu/kernels/multiply_quantized.h"

namespace shoal::cpu {
namespace {

// One operand is read afresh for every two sums, so that the compiler can share nothing between them.
template <Vec kStep(Vec, Vec, Vec), int kSums>
double repeat_products(int64_t rounds, int64_t per_word) {
  volatile Vec unknown{};
  const Vec operands[] = {unknown, unknown};
  Vec sums[kSums];
  SHOAL_UNROLL
  for (Vec& sum : sums) sum = unknown;
  for (int64_t round = 0; round < rounds; ++round) {
    SHOAL_UNROLL
    for (int i = 0; i < kSums; i += 2) {
      const Vec fresh = unknown;
      sums[i] = kStep(operands[0], fresh, sums[i]);
      sums[i + 1] = kStep(operands[1], fresh, sums[i + 1]);
    }
  }
  SHOAL_UNROLL
  for (const Vec& sum : sums) unknown = sum;
  return static_cast<double>(2 * per_word * kLanes * kSums * rounds);
}

SHOAL_INLINE Vec add_bytes(Vec a, Vec b, Vec sum) {
  return as_vec(IntegerDot<8>::add(as_words(sum), as_words(a), as_words(b)));
}

SHOAL_INLINE Vec add_halves(Vec a, Vec b, Vec sum) {
  return as_vec(settled(add_short_products(as_words(sum), as_words(a), as_words(b))));
}

template <bool kUsePairs>
double run_at_peak(Arithmetic kind, int64_t rounds) {
  // Enough to hide the latency of two units, and few enough for the registers.
  constexpr int kSums = kLanes == 16 ? 16 : 12;
  if (kind == Arithmetic::int8) return repeat_products<add_bytes, kSums - 2>(rounds, 4);
  if (kind == Arithmetic::int16) return repeat_products<add_halves, kSums>(rounds, 2);
  if constexpr (kUsePairs) {
    if (kind == Arithmetic::bf16) return repeat_products<PairFormat::multiply_add, kSums>(rounds, 2);
  }
  return repeat_products<SingleFormat::multiply_add, kSums>(rounds, 1);
}

}  // namespace
}  // namespace shoal::cpu
