// Kernels that make one or two passes over a row: sums, softmax, norms, rotary and the optimiser.
#pragma once

#include "shoal/backends/cpu/kernels/vector.h"

namespace shoal::cpu {
namespace {

void scale_add(float scale, Floats x, Floats y, Floats out, int64_t size) {
  for_each_vector(size, [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    const Vec scaled = load(x, i, count) * scale;
    store(out, i, count, y ? scaled + load(y, i, count) : scaled);
  });
}

// Folds term(index, count) over a row in two chains, to hide the latency of each step.
template <class Term, class Fold>
SHOAL_INLINE Vec fold_vectors(int64_t size, Vec start, const Term& term, const Fold& fold) {
  Vec even = start;
  Vec odd = start;
  for_each_vector(size, [&](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    const Vec folded = fold(even, term(i, count));
    even = odd;
    odd = folded;
  });
  return fold(even, odd);
}

template <class Term>
SHOAL_INLINE float sum_over(int64_t size, const Term& term) {
  return sum_of(fold_vectors(size, Vec{}, term, [](Vec a, Vec b) SHOAL_INLINE_LAMBDA { return a + b; }));
}

float dot(Floats x, Floats y, int64_t size) {
  return sum_over(size, [=](int64_t i, int64_t count)
                            SHOAL_INLINE_LAMBDA { return load(x, i, count) * load(y, i, count); });
}

float row_max(const float* x, int64_t size) {
  constexpr float kLowest = -__builtin_inff();
  const auto term = [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    return first_lanes(load(f32_at(x), i, count), count, kLowest);
  };
  return max_of(fold_vectors(size, splat(kLowest), term,
                             [](Vec a, Vec b) SHOAL_INLINE_LAMBDA { return larger(a, b); }));
}

float exp_sum(const float* x, float shift, Floats out, int64_t size) {
  // Summing a vocabulary in one run would lose the many small terms beside a large one.
  constexpr int64_t kRun = 512;
  double total = 0;
  for (int64_t first = 0; first < size; first += kRun) {
    total += sum_over(lesser(kRun, size - first), [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
      const Vec value = first_lanes(decay(load(f32_at(x), first + i, count) - shift), count);
      if (out) store(out, first + i, count, value);
      return value;
    });
  }
  return static_cast<float>(total);
}

struct Moments {
  float mean;
  float inverse_deviation;
};

// The backward pass measures the row again, which is cheaper than keeping the result.
Moments moments_of(const NormRow row) {
  const auto width = static_cast<float>(row.width);
  const auto element = [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA { return load(row.x, i, count); };
  const float mean = row.centered ? sum_over(row.width, element) / width : 0;
  const float squares = sum_over(row.width, [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    const Vec deviation = first_lanes(element(i, count) - mean, count);
    return deviation * deviation;
  });
  return {mean, 1 / __builtin_sqrtf(squares / width + row.epsilon)};
}

SHOAL_INLINE Vec normalized(const NormRow& row, Moments moments, int64_t i, int64_t count) {
  return (load(row.x, i, count) - moments.mean) * moments.inverse_deviation;
}

void norm(const NormRow& row, Floats bias, Floats y) {
  const Moments moments = moments_of(row);
  for_each_vector(row.width, [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    const Vec scaled = normalized(row, moments, i, count) * load(row.weight, i, count);
    store(y, i, count, bias ? scaled + load(bias, i, count) : scaled);
  });
}

void norm_backward(const NormRow& row, Floats dy, Floats start, Floats dx, float* dweight) {
  const Moments moments = moments_of(row);
  Vec sum{};
  Vec projection{};
  for_each_vector(row.width, [&, row](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    const Vec weighted = load(dy, i, count) * load(row.weight, i, count);
    sum += weighted;
    projection += weighted * normalized(row, moments, i, count);
  });
  const float mean = row.centered ? sum_of(sum) / static_cast<float>(row.width) : 0;
  const float along = sum_of(projection) / static_cast<float>(row.width);
  const Floats dw = f32_at(dweight);
  for_each_vector(row.width, [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    const Vec unit = normalized(row, moments, i, count);
    const Vec incoming = load(dy, i, count);
    const Vec gradient =
        (incoming * load(row.weight, i, count) - mean - unit * along) * moments.inverse_deviation;
    store(dx, i, count, start ? gradient + load(start, i, count) : gradient);
    if (dw) store(dw, i, count, incoming * unit + load(dw, i, count));
  });
}

void rotary(Floats x, const float* table, float sign, int64_t heads, int64_t head_dim, Floats y) {
  const int64_t half = head_dim / 2;
  for (int64_t head = 0; head < heads * head_dim; head += head_dim) {
    for_each_vector(half, [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
      const Vec cos = load(f32_at(table), i, count);
      const Vec sin = load(f32_at(table), half + i, count) * sign;
      const Vec first = load(x, head + i, count);
      const Vec second = load(x, head + half + i, count);
      store(y, head + i, count, first * cos - second * sin);
      store(y, head + half + i, count, second * cos + first * sin);
    });
  }
}

void interleaved_rotary(Floats x, const float* table, float sign, int64_t heads, int64_t head_dim, Floats y) {
  for_each_vector(head_dim, [=](int64_t i, int64_t count) {
    Vec cos{};
    Vec sin{};
    for (int64_t lane = 0; lane < count; ++lane) {
      cos[lane] = table[(i + lane) / 2];
      sin[lane] = table[(head_dim + i + lane) / 2] * (lane % 2 == 0 ? -sign : sign);
    }
    for (int64_t at = i; at < heads * head_dim; at += head_dim) {
      const Vec pairs = load(x, at, count);
      store(y, at, count, pairs * cos + swap_lanes<1>(pairs, kEachLane) * sin);
    }
  });
}

// Chris Wellons's lowbias32.
SHOAL_INLINE Words scrambled(Words bits) {
  bits = (bits ^ (bits >> 16)) * 0x7feb352dU;
  bits = (bits ^ (bits >> 15)) * 0x846ca68bU;
  return bits ^ (bits >> 16);
}

// One of the two nearest bf16 values, by the low 16 bits of `noise`.
SHOAL_INLINE Vec rounded_by_lot(Vec value, Words noise) {
  return as_vec((as_words(value) + (noise & 0xffffU)) & 0xffff0000U);
}

void adamw(const AdamWStep& step, const AdamWState& state, int64_t size) {
  const Words lanes = __builtin_bit_cast(Words, lane_numbers(kEachLane));
  for_each_vector(size, [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    const Vec grad = load(f32_at(state.grad), i, count) * step.grad_scale;
    Vec mean = load(state.mean, i, count) * step.beta1 + grad * step.one_minus_beta1;
    Vec variance = load(state.variance, i, count) * step.beta2 + grad * grad * step.one_minus_beta2;
    const Vec change = mean * step.step_size / (square_root(variance) * step.variance_rescale + step.epsilon);
    Vec master = load(state.master, i, count) * step.keep - change;
    if (state.master.bf16) {
      const Words first = scrambled(lanes + static_cast<uint32_t>(state.index + i + state.key));
      const Words second = scrambled(first ^ static_cast<uint32_t>(state.key >> 32));
      mean = rounded_by_lot(mean, first);
      variance = rounded_by_lot(variance, second);
      master = rounded_by_lot(master, second >> 16);
    }
    store(f32_at(state.grad), i, count, Vec{});
    store(state.mean, i, count, mean);
    store(state.variance, i, count, variance);
    store(state.master, i, count, master);
    if (state.rounded) store(state.rounded, i, count, master);
  });
}

}  // namespace
}  // namespace shoal::cpu
