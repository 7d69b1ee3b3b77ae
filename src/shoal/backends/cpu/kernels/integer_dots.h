// The instructions that multiply small integers and add the products in wider lanes. Each also has a plain
// definition, so that the code around it can be tested on any CPU.
#pragma once

#include "shoal/backends/cpu/kernels/vector.h"

namespace shoal::cpu {
namespace {

// Wide x86 vectors without VNNI add neighbouring byte products in 16 bits first.
#if (SHOAL_LANES == 8 && defined(__AVX2__) && !defined(__AVXVNNI__)) || \
    (SHOAL_LANES == 16 && defined(__AVX512BW__) && !defined(__AVX512VNNI__))
#define SHOAL_PAIRED_BYTES
#endif

#ifdef SHOAL_PAIRED_BYTES
constexpr bool kHasPairedBytes = true;
#else
constexpr bool kHasPairedBytes = false;
#endif

// Arm multiplies unsigned bytes by signed ones only with i8mm.
#if SHOAL_LANES == 4 && defined(__ARM_FEATURE_MATMUL_INT8)
#define SHOAL_BYTE_MATRICES
#elif SHOAL_LANES == 4 && defined(__ARM_FEATURE_DOTPROD)
#define SHOAL_SIGNED_BYTES
#endif

#if SHOAL_LANES == 16 && defined(__AVX512BW__)
#define SHOAL_X86(name) _mm512_##name
using Register = __m512i;
#elif SHOAL_LANES == 8 && defined(__AVX2__)
#define SHOAL_X86(name) _mm256_##name
using Register = __m256i;
#endif

using Shorts [[gnu::vector_size(4 * kLanes)]] = int16_t;
using ShortBits [[gnu::vector_size(4 * kLanes)]] = uint16_t;

template <class To, class From>
SHOAL_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}
SHOAL_INLINE Ints as_ints(Words words) { return as<Ints>(words); }

// In each word, the sum of the products of its two signed halves.
SHOAL_INLINE Words short_products(Words a, Words b) {
#ifdef SHOAL_X86
  return as<Words>(SHOAL_X86(madd_epi16)(as<Register>(a), as<Register>(b)));
#else
  return as<Words>((as_ints(a << 16) >> 16) * (as_ints(b << 16) >> 16)) +
         as<Words>((as_ints(a) >> 16) * (as_ints(b) >> 16));
#endif
}

SHOAL_INLINE Words add_short_products(Words sums, Words a, Words b) {
#if defined(SHOAL_X86) && !defined(SHOAL_PAIRED_BYTES)
  return as<Words>(SHOAL_X86(dpwssd_epi32)(as<Register>(sums), as<Register>(a), as<Register>(b)));
#else
  return sums + short_products(a, b);
#endif
}

// In each half, the product of one of its unsigned bytes of `weights` and the signed byte of `inputs`.
SHOAL_INLINE Words byte_products(Words weights, Words inputs, int byte) {
  return as<Words>(as<Shorts>((weights >> (8 * byte)) & 0x00ff00ffU) *
                   (as<Shorts>(inputs << (8 - 8 * byte)) >> 8));
}

SHOAL_INLINE Words add_shorts(Words a, Words b) { return as<Words>(as<ShortBits>(a) + as<ShortBits>(b)); }
SHOAL_INLINE Words sum_of_shorts(Words pairs) { return short_products(pairs, Words{} + 0x00010001U); }

// The sum of both, which must fit in the half.
SHOAL_INLINE Words byte_pair_products(Words weights, Words inputs) {
#ifdef SHOAL_X86
  return as<Words>(SHOAL_X86(maddubs_epi16)(as<Register>(weights), as<Register>(inputs)));
#else
  return add_shorts(byte_products(weights, inputs, 0), byte_products(weights, inputs, 1));
#endif
}

// Four to a word. Under SHOAL_SIGNED_BYTES the weights are signed too.
SHOAL_INLINE Words add_byte_products(Words sums, Words weights, Words inputs) {
#if defined(SHOAL_X86) && !defined(SHOAL_PAIRED_BYTES)
  return as<Words>(SHOAL_X86(dpbusd_epi32)(as<Register>(sums), as<Register>(weights), as<Register>(inputs)));
#elif defined(SHOAL_BYTE_MATRICES)
  return as<Words>(vusdotq_s32(as<int32x4_t>(sums), as<uint8x16_t>(weights), as<int8x16_t>(inputs)));
#elif defined(SHOAL_SIGNED_BYTES)
  return as<Words>(vdotq_s32(as<int32x4_t>(sums), as<int8x16_t>(weights), as<int8x16_t>(inputs)));
#else
  for (int byte = 0; byte < 2; ++byte) {
    const Words products = byte_products(weights, inputs, byte);
    sums += as<Words>((as_ints(products << 16) >> 16) + (as_ints(products) >> 16));
  }
  return sums;
#endif
}

// GCC would otherwise regroup a chain of integer sums, and spill the products that it then keeps alive.
SHOAL_INLINE Words settled(Words sums) {
#ifdef SHOAL_X86
  asm("" : "+v"(sums));
#endif
  return sums;
}

}  // namespace
}  // namespace shoal::cpu
