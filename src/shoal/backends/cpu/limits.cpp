#include "shoal/backends/cpu/limits.h"

#include <numeric>

#include "shoal/backends/cpu/device.h"
#include "shoal/base/memory.h"
#include "shoal/base/stopwatch.h"

namespace shoal::cpu {
namespace {

// Of what task(index) returns, summed over the tasks.
template <class Task>
double rate_of(ThreadTeam& team, int64_t tasks, const Task& task) {
  std::vector<double> done(tasks);
  const Stopwatch watch;
  team.run(tasks, [&](int64_t index, int) { done[index] = task(index); });
  return std::accumulate(done.begin(), done.end(), 0.0) / watch.seconds();
}

}  // namespace

Limits measure_limits(int threads, const Kernels& kernels) {
  Device device(threads, {.kernels = &kernels});
  const int64_t cores = std::min(threads, usable_cores());
  constexpr int64_t kRow = 1 << 20;
  const auto bytes = std::min<uint64_t>(std::clamp<int64_t>(cores, 4, 16) << 26, available_memory() / 2);
  const Tensor memory = device.empty(DType::f32, {ceil_div(static_cast<int64_t>(bytes), 4 * kRow), kRow});
  device.zero(floats(memory), memory.size());
  // One stream alone leaves a core waiting, so each task reads two.
  const auto read_row = [&](int64_t row) {
    kernels.dot(matrix(memory).at(row), matrix(memory).at(row, kRow / 2), kRow / 2);
    return 4.0 * kRow;
  };
  const auto peak = [&](Arithmetic kind) {
    constexpr int64_t kRounds = 500'000;
    return rate_of(device.team(), 4 * cores, [&](int64_t) { return kernels.run_at_peak(kind, kRounds); });
  };
  // In turns, so that a slow moment of the machine spoils no one figure.
  Limits best;
  for (const Stopwatch watch; watch.seconds() < 1;) {
    best = {std::max(best.f32, peak(Arithmetic::f32)), std::max(best.bf16, peak(Arithmetic::bf16)),
            std::max(best.int8, peak(Arithmetic::int8)), std::max(best.int16, peak(Arithmetic::int16)),
            std::max(best.bytes_read, rate_of(device.team(), memory.rows(), read_row))};
  }
  return best;
}

}  // namespace shoal::cpu
