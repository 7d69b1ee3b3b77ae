// A token's step of the recurrent layers, and its gradient.
#pragma once

#include "shoal/backends/cpu/kernels/vector.h"

namespace shoal::cpu {
namespace {

void multiply_add(Floats a, Floats b, Floats c, Floats y, int64_t size) {
  for_each_vector(size, [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    const Vec product = load(a, i, count) * load(b, i, count);
    store(y, i, count, c ? product + load(c, i, count) : product);
  });
}

// Calls body<vectors>(first column, lanes of each) across a state. Four vectors hide the latency of a sum.
template <class Body>
SHOAL_INLINE void for_each_strip(int64_t columns, const Body& body) {
  int64_t first = 0;
  for (; first + 4 * kLanes <= columns; first += 4 * kLanes) body.template operator()<4>(first, kLanes);
  for (; first < columns; first += kLanes)
    body.template operator()<1>(first, lesser(kLanes, columns - first));
}

// A state's columns do not affect each other, so a strip stays in the first cache for both of its passes.
void scan_step(const ScanToken& given, const float* before, float* after, float* error, float* y) {
  const ScanToken token = given;
  for_each_strip(token.value_dim, [=]<int kVectors>(int64_t first, int64_t count) SHOAL_INLINE_LAMBDA {
    const auto at = [=](int64_t row, int vector)
                        SHOAL_INLINE_LAMBDA { return row * token.value_dim + first + vector * kLanes; };
    Vec written[kVectors]{};
    Vec results[kVectors]{};
    for (int64_t row = 0; token.corrects && row < token.key_dim; ++row) {
      SHOAL_UNROLL
      for (int i = 0; i < kVectors; ++i)
        written[i] += token.k[row] * read<Vec>(before + at(row, i), 4 * count);
    }
    SHOAL_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const Vec missed = read<Vec>(token.v + at(0, i), 4 * count) - token.decay * written[i];
      write(error + at(0, i), missed, 4 * count);
      written[i] = token.strength * missed;
    }
    for (int64_t row = 0; row < token.key_dim; ++row) {
      const float k = token.k[row];
      const float q = token.q[row];
      SHOAL_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const Vec state = token.decay * read<Vec>(before + at(row, i), 4 * count) + k * written[i];
        write(after + at(row, i), state, 4 * count);
        results[i] += q * state;
      }
    }
    SHOAL_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      if (y != nullptr) write(y + at(0, i), results[i], 4 * count);
    }
  });
}

void scan_step_backward(const ScanToken& given, const float* before, const float* error, const float* dy,
                        float* dstate, ScanGradients& gradients) {
  const ScanToken token = given;
  float* dv = gradients.dv;
  Vec dstrength{};
  for_each_strip(token.value_dim, [&]<int kVectors>(int64_t first, int64_t count) SHOAL_INLINE_LAMBDA {
    Vec incoming[kVectors];
    Vec dwritten[kVectors]{};
    SHOAL_UNROLL
    for (int i = 0; i < kVectors; ++i) incoming[i] = read<Vec>(dy + first + i * kLanes, 4 * count);
    for (int64_t row = 0; row < token.key_dim; ++row) {
      SHOAL_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const Vec total = read<Vec>(dstate + row * token.value_dim + first + i * kLanes, 4 * count) +
                          token.q[row] * incoming[i];
        dwritten[i] += token.k[row] * total;
      }
    }
    SHOAL_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      dstrength += dwritten[i] * read<Vec>(error + first + i * kLanes, 4 * count);
      write(dv + first + i * kLanes, token.strength * dwritten[i], 4 * count);
    }
  });

  Vec ddecay{};
  const float through_error = token.corrects ? -1 : 0;
  for (int64_t row = 0; row < token.key_dim; ++row) {
    const float k = token.k[row];
    const float q = token.q[row];
    Vec dq{};
    Vec dk{};
    Vec of_row{};
    for_each_vector(token.value_dim, [&](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
      const int64_t at = row * token.value_dim + i;
      const Vec decayed = token.decay * read<Vec>(before + at, 4 * count);
      const Vec written = token.strength * read<Vec>(error + i, 4 * count);
      const Vec incoming = read<Vec>(dy + i, 4 * count);
      const Vec drecalled = through_error * read<Vec>(dv + i, 4 * count);
      const Vec total = read<Vec>(dstate + at, 4 * count) + q * incoming;
      const Vec ddecayed = total + k * drecalled;
      dq += (decayed + k * written) * incoming;
      dk += total * written + decayed * drecalled;
      of_row += ddecayed * decayed;
      write(dstate + at, token.decay * ddecayed, 4 * count);
    });
    ddecay += of_row;
    gradients.dq[row] = sum_of(dq);
    gradients.dk[row] = sum_of(dk);
  }
  gradients.drate = -sum_of(ddecay);
  gradients.dstrength = sum_of(dstrength);
}

}  // namespace
}  // namespace shoal::cpu
