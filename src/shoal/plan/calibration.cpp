#include "shoal/plan/calibration.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <functional>

#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/base/error.h"
#include "shoal/base/hash.h"
#include "shoal/base/json.h"
#include "shoal/base/memory.h"
#include "shoal/base/stopwatch.h"
#include "shoal/base/system.h"

namespace shoal::plan {
namespace {

constexpr double kSecondsPerRate = 0.06;
constexpr int64_t kProbeRows = 384;
constexpr int64_t kProbeWidth = 960;
constexpr auto kCalibrationLife = std::chrono::days(7);
// Rates mean something only beside the way that effort is counted. A change to that needs a new number.
constexpr int kEffortVersion = 3;

using Probe = std::vector<op::Operation>;

Tensor filled(Backend& backend, DType dtype, Shape shape) {
  Tensor y = backend.empty(dtype, std::move(shape));
  backend.run(op::Fill{.mean = 0.01F, .y = y});
  return y;
}

Probe product_probe(Backend& backend, DType dtype, int64_t threads) {
  const DType floating = is_quantized(dtype) ? DType::f32 : dtype;
  const int64_t outputs = 384 * std::clamp<int64_t>(threads, 2, 32);
  const Tensor x = filled(backend, floating, {kProbeRows, kProbeWidth});
  const Tensor weight = filled(backend, floating, {outputs, kProbeWidth});
  const Tensor y = filled(backend, floating, {kProbeRows, outputs});
  if (is_quantized(dtype)) {
    const Tensor rounded = backend.empty(dtype, weight.shape());
    backend.run(op::Quantize{.weight = weight, .y = rounded});
    return {op::Linear{.x = x, .groups = {{rounded}}, .y = y}};
  }
  op::LinearBackward backward{.x = x, .groups = {{weight}}, .dy = y};
  backward.dx.tensor = backend.empty_like(x);
  backward.dgroups.emplace_back().weight = filled(backend, DType::f32, weight.shape());
  return {op::Linear{.x = x, .groups = {{weight}}, .y = y}, backward};
}

Probe attention_probe(Backend& backend, DType dtype, int64_t threads) {
  const int64_t heads = 2 * threads;
  const op::AttentionSpec spec{.head_dim = 64};
  const auto like_queries = [&] { return filled(backend, dtype, {kProbeRows, heads * spec.head_dim}); };
  const op::Attention forward{.q = like_queries(),
                              .k = like_queries(),
                              .v = like_queries(),
                              .segments = backend.upload_ints(std::vector<int32_t>(kProbeRows, 1)),
                              .spec = spec,
                              .y = like_queries(),
                              .log_sums = backend.empty(DType::f32, {kProbeRows, heads})};
  return {forward, op::AttentionBackward{.q = forward.q,
                                         .k = forward.k,
                                         .v = forward.v,
                                         .segments = forward.segments,
                                         .y = forward.y,
                                         .log_sums = forward.log_sums,
                                         .dy = like_queries(),
                                         .spec = spec,
                                         .dq = like_queries(),
                                         .dk = like_queries(),
                                         .dv = like_queries()}};
}

// One token through more weights than a cache holds, as in decoding.
Probe memory_probe(Backend& backend, int64_t threads, uint64_t most_bytes) {
  const int64_t outputs = std::clamp<uint64_t>(most_bytes / (2 * kProbeWidth), 1000,
                                               12'000 * std::clamp<int64_t>(threads, 4, 24));
  return {op::Linear{.x = filled(backend, DType::bf16, {1, kProbeWidth}),
                     .groups = {{backend.zeros(DType::bf16, {outputs, kProbeWidth})}},
                     .y = backend.empty(DType::f32, {1, outputs})}};
}

// How much of `amount` the probe gets through in a second.
double measured_rate(Backend& backend, const Probe& probe, double Work::* amount) {
  ShapeBackend counter(Expected{.example_tokens = kProbeRows});
  for (const op::Operation& operation : probe) {
    counter.run(operation);
    backend.run(operation);
  }
  double each = 0;
  for (const Work& work : counter.take_work()) each += work.*amount;
  const Stopwatch watch;
  double done = 0;
  while (done == 0 || watch.seconds() < kSecondsPerRate) {
    done += each;
    for (const op::Operation& operation : probe) backend.run(operation);
  }
  return done / watch.seconds();
}

// Empty if there is no place for a cache. The host's name is there for home folders that machines share.
Path calibration_file(int threads) {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  const bool has_cache = cache != nullptr && *cache != '\0';
  if (!has_cache && home == nullptr) return {};
  return (has_cache ? Path(cache) : Path(home) / ".cache") / "shoal" / "calibration" /
         fmt::format("{:016x}-{}-{}.json", checksum(host_name(), kEffortVersion),
                     cpu::isa_name(cpu::best_kernels()), threads);
}

std::optional<Machine> kept_calibration(const Path& file) try {
  std::error_code missing;
  const auto written = std::filesystem::last_write_time(file, missing);
  if (missing || std::filesystem::file_time_type::clock::now() - written > kCalibrationLife)
    return std::nullopt;
  const Json json = read_json_object(file);
  return Machine::from_json({json, file.string()});
} catch (const InputError&) {
  return std::nullopt;  // it is measured again
}

// Also gives the share of its threads' time that the process really had.
std::pair<Machine, double> measure_with_share(int threads, uint64_t most_bytes) {
  std::unique_ptr<Backend> backend = make_cpu_backend(threads);
  Machine machine;
  double busy = 0;
  double elapsed = 0;
  const auto rate = [&](const Probe& probe, double Work::* amount = &Work::effort) {
    const std::clock_t before = std::clock();
    const Stopwatch watch;
    const double found = measured_rate(*backend, probe, amount);
    busy += static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
    elapsed += watch.seconds();
    return found;
  };
  size_t unit = 0;
  for (const DType dtype : {DType::f32, DType::bf16, DType::int8, DType::int4})
    machine.operations[unit++] = rate(product_probe(*backend, dtype, threads));
  for (const DType dtype : {DType::f32, DType::bf16})
    machine.operations[unit++] = rate(attention_probe(*backend, dtype, threads));
  machine.memory_rate = rate(memory_probe(*backend, threads, most_bytes), &Work::bytes);
  backend.reset();
  backend = make_cpu_backend(threads, {.narrows_products = true});
  machine.operations[unit] = rate(product_probe(*backend, DType::f32, threads));
  return {machine, busy / elapsed / std::min(threads, cpu::usable_cores())};
}

}  // namespace

Machine measure_machine(int threads, uint64_t most_bytes) {
  return measure_with_share(threads, most_bytes).first;
}

Machine calibrated_machine(int threads, Reporter& reporter, bool afresh) {
  const Path file = calibration_file(threads);
  if (const std::optional<Machine> kept = afresh ? std::nullopt : kept_calibration(file)) return *kept;
  const auto [machine, share] = measure_with_share(threads, available_memory() / 2);
  if (share < 0.85) {
    reporter.warn("the cores are busy with other work, and the speeds predicted allow for that");
  } else if (!file.empty()) {
    try {
      real_file_system().make_folders(file.parent_path());
      write_atomically(real_file_system(), file, dump_json(machine.to_json(), 2) + "\n");
    } catch (const Error& error) {
      reporter.warn(fmt::format("the calibration was not kept: {}", error.what()));
    }
  }
  return machine;
}

}  // namespace shoal::plan
