#include "shoal/plan/profile.h"

#include <algorithm>

#include "shoal/backends/shape/shape_backend.h"
#include "shoal/base/json.h"
#include "shoal/plan/calibration.h"

namespace shoal::plan {
namespace {

constexpr size_t kProfiledSteps = 101;
constexpr size_t kStepsApart = 3;  // on devices, after the first
constexpr size_t kCompilingSteps = 2;

// Segments of one length that need as much attention as these do.
void expect_segments(const std::vector<int32_t>& ids, const std::vector<int32_t>& positions,
                     Expected& expected) {
  double tokens = 0;
  double squares = 0;
  double cached = 0;
  for (auto first = ids.begin(); first != ids.end();) {
    const auto end = std::find_if(first, ids.end(), [&](int32_t id) { return id != *first; });
    const double length = *first != 0 ? static_cast<double>(end - first) : 0;
    tokens += length;
    squares += length * length;
    if (!positions.empty()) cached += length * positions[first - ids.begin()];
    first = end;
  }
  if (tokens == 0) return;
  expected.example_tokens = squares / tokens;
  expected.cached_tokens = cached / tokens;
}

template <class Operation>
void expect_values(Backend& backend, const Operation& op, Expected& expected) {
  if constexpr (requires { op.page_table; }) {
    expect_segments(backend.download_ints(op.segments), backend.download_ints(op.positions), expected);
  } else if constexpr (requires { op.segments; }) {
    expect_segments(backend.download_ints(op.segments), {}, expected);
  } else if constexpr (requires { op.targets; }) {
    const auto targets =
        std::ranges::count_if(backend.download_ints(op.targets), [](int32_t id) { return id >= 0; });
    expected.target_share =
        static_cast<double>(targets) / static_cast<double>(std::max<int64_t>(op.targets.size(), 1));
  }
}

double peak_of(Unit unit, const cpu::Limits& limits) {
  if (unit == Unit::int8 || unit == Unit::int4) return limits.int8;
  if (unit == Unit::int16) return limits.int16;
  return unit == Unit::bf16 || unit == Unit::attention_bf16 ? limits.bf16 : limits.f32;
}

Json operation_json(std::string_view name, const OperationCost& cost) {
  const double alone = cost.seconds - cost.shared.elapsed;
  return {{"name", name},
          {"calls", cost.calls},
          {"seconds", cost.seconds},
          {"limit", cost.arithmetic_seconds > cost.memory_seconds ? "arithmetic" : "memory"},
          {"share_of_limit", (cost.arithmetic_seconds + cost.memory_seconds) / cost.seconds},
          {"threads_used", (alone + cost.shared.work) / (alone + cost.shared.span)}};
}

}  // namespace

Json StepCost::to_json() const {
  std::vector<std::pair<std::string_view, OperationCost>> sorted(operations.begin(), operations.end());
  std::ranges::sort(sorted, std::greater(), [](const auto& named) { return named.second.seconds; });
  Json listed = Json::array();
  double least = 0;
  double alone = seconds;
  cpu::SharedTimes shared;
  for (const auto& [name, cost] : sorted) {
    listed.push_back(operation_json(name, cost));
    least += cost.arithmetic_seconds + cost.memory_seconds;
    alone -= cost.shared.elapsed;
    shared.work += cost.shared.work;
    shared.span += cost.shared.span;
  }
  return {{"seconds", seconds},
          {"share_of_limit", least / seconds},
          {"threads_used", (alone + shared.work) / (alone + shared.span)},
          {"serial_share", alone / (alone + shared.work)},
          {"operations", std::move(listed)}};
}

Profile::Profile(std::string_view last_operation, const Expected& backend)
    : last_operation_(last_operation), backend_(backend) {}

OperationWatcher Profile::watcher(int threads) {
  threads_ = threads;
  limits_ = cpu::measure_limits(threads);
  return std::bind_front(&Profile::add, this);
}

OperationWatcher Profile::watcher(const XlaOptions& options) {
  device_ = options.device;
  // Virtual devices share the cores.
  const Machine machine =
      measure_device(options).scaled(device_ == "xla-cpu" ? 1 : static_cast<double>(options.mesh.devices()));
  const double f32 = machine.rate_of(Unit::f32);
  const double bf16 = machine.rate_of(Unit::bf16);
  limits_ = {f32, bf16, std::max(f32, bf16), f32, machine.memory_rate};
  return std::bind_front(&Profile::add, this);
}

bool Profile::runs_apart() const {
  const std::scoped_lock lock(mutex_);
  return device_ == "cpu" || latest_.size() < kStepsApart;
}

// Steps follow one another without a gap, so it does not matter that a device ends each later than the host.
void Profile::add_to_whole_step(std::string_view name) {
  if (name != last_operation_) return;
  const std::scoped_lock lock(mutex_);
  whole_steps_.push_back(std::exchange(since_last_, Stopwatch()).value().seconds());
  if (whole_steps_.size() > kCompilingSteps + kProfiledSteps) whole_steps_.pop_front();
}

void Profile::add(Backend& backend, const op::Operation& operation, const OperationTimes& times) {
  if (!runs_apart()) {
    add_to_whole_step(std::visit([](const auto& op) { return op.kName; }, operation));
    return;
  }
  const std::scoped_lock lock(mutex_);
  const double elapsed = since_last_ && device_ == "cpu" ? since_last_->seconds() : times.seconds;
  Expected expected = backend_;
  const std::string_view name = std::visit(
      [&](const auto& op) {
        expect_values(backend, op, expected);
        return op.kName;
      },
      operation);
  // Every model begins by looking its tokens up; what comes before the first time is loading.
  if (!since_last_ && name != op::TakeRows::kName) return;

  open_.seconds += elapsed;
  OperationCost& cost = open_.operations[name];
  ++cost.calls;
  cost.seconds += times.seconds;
  cost.shared.elapsed += times.shared.elapsed;
  cost.shared.work += times.shared.work;
  cost.shared.span += times.shared.span;
  std::vector<Work> work;
  add_work(operation, expected, work);
  for (const Work& part : work) {
    const double arithmetic = part.operations / peak_of(part.unit, limits_);
    const double memory = part.bytes / limits_.bytes_read;
    (arithmetic > memory ? cost.arithmetic_seconds : cost.memory_seconds) += std::max(arithmetic, memory);
  }

  if (name == last_operation_) {
    (first_ ? latest_.emplace_back() : first_.emplace()) = std::exchange(open_, {});
    if (latest_.size() > kProfiledSteps) latest_.pop_front();
  }
  since_last_.emplace();
}

std::optional<StepCost> Profile::first_step() const {
  const std::scoped_lock lock(mutex_);
  return first_;
}

std::optional<double> Profile::whole_step_seconds() const {
  const std::scoped_lock lock(mutex_);
  if (whole_steps_.size() <= kCompilingSteps) return std::nullopt;
  std::vector<double> steps(whole_steps_.begin() + kCompilingSteps, whole_steps_.end());
  std::ranges::sort(steps);
  return steps[(steps.size() - 1) / 2];
}

std::optional<StepCost> Profile::median_step() const {
  const std::scoped_lock lock(mutex_);
  if (latest_.empty()) return std::nullopt;
  std::vector<StepCost> steps(latest_.begin(), latest_.end());
  const auto middle = steps.begin() + (std::ssize(steps) - 1) / 2;
  std::ranges::nth_element(steps, middle, {}, &StepCost::seconds);
  return *middle;
}

}  // namespace shoal::plan
