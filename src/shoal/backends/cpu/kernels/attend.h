// Attention for decoding. Nothing is packed: each row of the cache comes from memory once, for all heads.
#pragma once

#include "shoal/backends/cpu/kernels/activations.h"
#include "shoal/backends/cpu/kernels/lookahead.h"
#include "shoal/backends/cpu/kernels/rows.h"

namespace shoal::cpu {
namespace {

// Heads times keys, or heads times vectors of a value, are summed in registers.
constexpr int kSpanHeads = 4;
constexpr int kSpanTile = kLanes == 16 ? 4 : 2;
// Pages are too short for the CPU's own prefetching to get going. Values are weighed this many at a time.
constexpr int64_t kRowsAhead = 24;

using CacheBytes [[gnu::vector_size(kLanes)]] = int8_t;

SHOAL_INLINE Vec widen_cache_bytes(CacheBytes bytes) {
#if SHOAL_LANES == 16 && defined(__AVX512F__)
  const auto ints =
      __builtin_bit_cast(Ints, _mm512_maskz_cvtepi8_epi32(0xffff, __builtin_bit_cast(__m128i, bytes)));
#elif SHOAL_LANES == 8 && defined(__AVX2__)
  const auto ints =
      __builtin_bit_cast(Ints, _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(__builtin_bit_cast(int64_t, bytes))));
#else
  const auto ints = __builtin_convertvector(bytes, Ints);
#endif
  return __builtin_convertvector(ints, Vec);
}

// Without an int8 row's scale.
template <RowFormat kFormat>
SHOAL_INLINE Vec load_cached(const char* row, int64_t index, int64_t count) {
  if constexpr (kFormat == RowFormat::int8) {
    return widen_cache_bytes(read<CacheBytes>(row + sizeof(float) + index, count));
  } else {
    return load({const_cast<char*>(row), kFormat == RowFormat::bf16}, index, count);
  }
}

// Rows are numbered through the keys and then on through the values.
template <RowFormat kFormat>
SHOAL_INLINE void prefetch_cached(const KeySpan& span, int64_t number) {
  if (number >= 2 * span.count) return;
  const char* row = number < span.count ? span.keys + span.offsets[number]
                                        : span.values + span.offsets[number - span.count];
  const int64_t bytes =
      kFormat == RowFormat::int8 ? span.head_dim + 4 : span.head_dim * (kFormat == RowFormat::bf16 ? 2 : 4);
  for (int64_t line = 0; line < bytes; line += 64) __builtin_prefetch(row + line);
}

// The lanes of parts[head * kLanes + i] add up to that head's score for key first + i.
template <RowFormat kFormat, int kHeads>
SHOAL_INLINE void multiply_keys(const KeySpan& span, int64_t first, Vec* parts) {
  const char* rows[kSpanTile];
  Vec sums[kHeads * kSpanTile];
  SHOAL_UNROLL
  for (int key = 0; key < kSpanTile; ++key) {
    rows[key] = span.keys + span.offsets[lesser(first + key, span.count - 1)];
    prefetch_cached<kFormat>(span, first + key + kRowsAhead);
  }
  SHOAL_UNROLL
  for (Vec& sum : sums) sum = Vec{};
  for_each_vector(span.head_dim, [&](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    Vec q[kHeads];
    SHOAL_UNROLL
    for (int head = 0; head < kHeads; ++head) q[head] = load(f32_at(span.q), head * span.head_dim + i, count);
    SHOAL_UNROLL
    for (int key = 0; key < kSpanTile; ++key) {
      const Vec k = load_cached<kFormat>(rows[key], i, count);
      SHOAL_UNROLL
      for (int head = 0; head < kHeads; ++head) sums[head * kSpanTile + key] += q[head] * k;
    }
  });
  SHOAL_UNROLL
  for (int i = 0; i < kHeads * kSpanTile; ++i) parts[i / kSpanTile * kLanes + i % kSpanTile] = sums[i];
}

// Adds the values of a few keys to kVectors vectors of each head's output from `column` on, each of `count`
// lanes. It asks for the same columns of the keys that come next, so that memory is busy in every pass.
template <RowFormat kFormat, int kHeads, int kVectors>
SHOAL_INLINE void weigh_values(const KeySpan& span, const float* weights, int64_t first, int64_t column,
                               int64_t count) {
  constexpr int64_t kElementBytes = kFormat == RowFormat::f32 ? 4 : kFormat == RowFormat::bf16 ? 2 : 1;
  const auto place = [&](int i) SHOAL_INLINE_LAMBDA {
    return i / kVectors * (span.head_dim + 2) + column + i % kVectors * kLanes;
  };
  Vec sums[kHeads * kVectors];
  SHOAL_UNROLL
  for (int i = 0; i < kHeads * kVectors; ++i)
    sums[i] = first > 0 ? load(f32_at(span.out), place(i), count) : Vec{};
  for (int64_t key = first; key < lesser(first + kRowsAhead, span.count); ++key) {
    const char* next = span.values + span.offsets[lesser(key + kRowsAhead, span.count - 1)];
    SHOAL_UNROLL
    for (int part = 0; part < kVectors; ++part) {
      if (part * kLanes * kElementBytes % 64 == 0)
        prefetch_past(next, (column + part * kLanes) * kElementBytes);
      const Vec v = load_cached<kFormat>(span.values + span.offsets[key], column + part * kLanes, count);
      SHOAL_UNROLL
      for (int head = 0; head < kHeads; ++head)
        sums[head * kVectors + part] += v * weights[head * kMaxSpanKeys + key];
    }
  }
  SHOAL_UNROLL
  for (int i = 0; i < kHeads * kVectors; ++i) store(f32_at(span.out), place(i), count, sums[i]);
}

void apply_row_scales(const KeySpan& span, const char* pool, float* weights) {
  if (span.format != RowFormat::int8) return;
  float scales[kMaxSpanKeys];
  for (int64_t key = 0; key < span.count; ++key) scales[key] = read<float>(pool + span.offsets[key]);
  for (int64_t head = 0; head < span.heads; ++head) {
    const Floats row = f32_at(weights + head * kMaxSpanKeys);
    for_each_vector(span.count, [&](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
      store(row, i, count, load(row, i, count) * load(f32_at(scales), i, count));
    });
  }
}

void scores_to_weights(const KeySpan& span, float* weights) {
  apply_row_scales(span, span.keys, weights);
  for (int64_t head = 0; head < span.heads; ++head) {
    float* row = weights + head * kMaxSpanKeys;
    float* totals = span.out + head * (span.head_dim + 2) + span.head_dim;
    if (span.cap > 0) cap_scores(row, span.count, span.cap);
    totals[0] = row_max(row, span.count);
    totals[1] = exp_sum(row, totals[0], f32_at(row), span.count);
  }
  apply_row_scales(span, span.values, weights);
}

template <RowFormat kFormat, int kHeads>
void attend_heads(const KeySpan span) {
  alignas(64) float weights[kHeads * kMaxSpanKeys];
  for (int64_t number = 0; number < kRowsAhead; ++number) prefetch_cached<kFormat>(span, number);
  for (int64_t first = 0; first < span.count; first += kLanes) {
    Vec parts[kHeads * kLanes];
    for (int64_t key = 0; key < kLanes; key += kSpanTile)
      multiply_keys<kFormat, kHeads>(span, first + key, parts + key);
    for (int head = 0; head < kHeads; ++head) {
      write(weights + head * kMaxSpanKeys + first, fold_by_lane<plus>(parts + head * kLanes));
    }
  }
  scores_to_weights(span, weights);
  for (int64_t first = 0; first < span.count; first += kRowsAhead) {
    int64_t column = 0;
    for (; column + kSpanTile * kLanes <= span.head_dim; column += kSpanTile * kLanes) {
      weigh_values<kFormat, kHeads, kSpanTile>(span, weights, first, column, kLanes);
    }
    for_each_vector(span.head_dim - column, [&](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
      weigh_values<kFormat, kHeads, 1>(span, weights, first, column + i, count);
    });
  }
}

template <RowFormat kFormat>
void attend_in_format(const KeySpan& span) {
  using Attend = void (*)(KeySpan);
  constexpr Attend kByHeads[kSpanHeads] = {attend_heads<kFormat, 1>, attend_heads<kFormat, 2>,
                                           attend_heads<kFormat, 3>, attend_heads<kFormat, 4>};
  for (int64_t head = 0; head < span.heads; head += kSpanHeads) {
    KeySpan some = span;
    some.q += head * span.head_dim;
    some.heads = lesser(kSpanHeads, span.heads - head);
    some.out += head * (span.head_dim + 2);
    kByHeads[some.heads - 1](some);
  }
}

void attend(const KeySpan& in_order) {
  // The order of the keys does not matter, so they are taken in turns from several runs.
  int64_t offsets[kMaxSpanKeys];
  const int64_t run = in_order.count / kStreams;
  for (int64_t i = 0; i < in_order.count; ++i)
    offsets[i] = in_order.offsets[i < run * kStreams ? i % kStreams * run + i / kStreams : i];
  KeySpan span = in_order;
  span.offsets = offsets;
  if (span.format == RowFormat::f32) attend_in_format<RowFormat::f32>(span);
  if (span.format == RowFormat::bf16) attend_in_format<RowFormat::bf16>(span);
  if (span.format == RowFormat::int8) attend_in_format<RowFormat::int8>(span);
}

}  // namespace
}  // namespace shoal::cpu
