// Prints, as JSON, the operations a second that all usable cores reach on registers alone.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

#include "shoal/backends/cpu/hardware.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace {

constexpr int kChains = 12;  // enough to hide the latency of two units, and few enough for 16 registers
constexpr int64_t kRounds = 20'000'000;
constexpr int kTrials = 10;

// Defines NAME(), which repeats STEP on independent sums and returns the operations done. It is a macro
// because a template cannot take its instruction set as a parameter.
#define SHOAL_PEAK_LOOP(NAME, ATTRIBUTE, VECTOR, OPERATIONS, STEP)  \
  ATTRIBUTE double NAME() {                                         \
    volatile float unknown = 0;                                     \
    using Vector = VECTOR;                                          \
    const Vector x = Vector{} + unknown;                            \
    Vector sums[kChains]; /* NOLINT(modernize-avoid-c-arrays) */    \
    for (auto& sum : sums) sum = x + unknown;                       \
    for (int64_t round = 0; round < kRounds; ++round) {             \
      _Pragma("GCC unroll 12") for (auto& sum : sums) sum = (STEP); \
    }                                                               \
    for (const auto& sum : sums) unknown = sum[0];                  \
    return double{OPERATIONS} * kChains * kRounds;                  \
  }

using Floats4 = float __attribute__((vector_size(16)));
SHOAL_PEAK_LOOP(portable_f32, , Floats4, 8, (sum * x) + x)
#ifdef __x86_64__
SHOAL_PEAK_LOOP(avx2_f32, [[gnu::target("avx2,fma")]], __m256, 16, _mm256_fmadd_ps(x, x, sum))
SHOAL_PEAK_LOOP(avx512_f32, [[gnu::target("avx512f")]], __m512, 32, _mm512_fmadd_ps(x, x, sum))
SHOAL_PEAK_LOOP(avx512_bf16, [[gnu::target("avx512f,avx512bf16")]], __m512, 64,
                _mm512_dpbf16_ps(sum, (__m512bh)x, (__m512bh)x))
#endif

double best_rate(double (*loop)(), int threads) {
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> others;
    for (int thread = 1; thread < threads; ++thread) others.emplace_back(loop);
    const double operations = loop() * threads;
    others.clear();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, operations / seconds.count());
  }
  return best;
}

}  // namespace

int main() try {
  const int threads = shoal::cpu::usable_cores();
  double f32 = best_rate(portable_f32, threads);
  double bf16 = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) f32 = best_rate(avx2_f32, threads);
  if (__builtin_cpu_supports("avx512f")) f32 = std::max(f32, best_rate(avx512_f32, threads));
  if (__builtin_cpu_supports("avx512bf16")) bf16 = best_rate(avx512_bf16, threads);
#endif
  fmt::print("{{\"threads\": {}, \"f32\": {:.0f}, \"bf16\": {:.0f}}}\n", threads, f32, bf16);
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
