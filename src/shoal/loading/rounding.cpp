#include "shoal/loading/rounding.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "shoal/tensor/host_matrix.h"

namespace shoal {
namespace {

constexpr double kMostChangeLost = 0.02;
constexpr const char* kChangeKey = "squared_change";

// Values are compared this many at a time, so that no tensor is ever whole in f32.
using FloatRun = std::array<float, 4096>;

// The sum of squares of the values, less what fill(start, run, other) puts beside each run.
template <class Fill>
double squared_distance(const HostTensor& tensor, const Fill& fill) {
  const size_t count = element_count(tensor.shape);
  FloatRun run{};
  FloatRun other{};
  double sum = 0;
  for (size_t start = 0; start < count; start += run.size()) {
    const size_t length = std::min(run.size(), count - start);
    convert_elements(tensor.bytes.data() + byte_size_of(tensor.dtype, {static_cast<int64_t>(start)}),
                     tensor.dtype, run.data(), DType::f32, length);
    fill(start, std::span<const float>(run.data(), length), other.data());
    for (size_t i = 0; i < length; ++i) {
      const double difference = static_cast<double>(run[i]) - other[i];
      sum += difference * difference;
    }
  }
  return sum;
}

double squared_size(const HostTensor& values) {
  return squared_distance(values, [](size_t, std::span<const float>, float*) {});
}

double squared_change(const HostTensor& values, const HostTensor& before) {
  return squared_distance(values, [&](size_t start, std::span<const float> run, float* other) {
    convert_elements(before.bytes.data() + byte_size_of(before.dtype, {static_cast<int64_t>(start)}),
                     before.dtype, other, DType::f32, run.size());
  });
}

double squared_change(const HostTensor& values, const HostTensor& before,
                      const std::set<int64_t>& rows_left_out) {
  double sum = 0;
  for (int64_t row = 0; row < values.shape[0]; ++row) {
    if (!rows_left_out.contains(row)) sum += squared_change(row_of(values, row), row_of(before, row));
  }
  return sum;
}

}  // namespace

std::optional<double> Rounding::change_lost() const {
  if (error == 0) return 0;
  if (change.value_or(0) == 0) return std::nullopt;
  return error < *change ? error / *change : 1;
}

double Rounding::relative_error() const { return error == 0 ? 0 : std::sqrt(error / size); }

bool Rounding::keeps_enough() const {
  return error == 0 || (std::isfinite(error) && error <= kMostChangeLost * change.value_or(size));
}

std::string Rounding::describe() const {
  if (error == 0) return type + ", which holds the weights exactly";
  const std::string of_weights = fmt::format("{:.2g}% of the weights' size", 100 * relative_error());
  const std::optional<double> lost = change_lost();
  if (!lost) return fmt::format("{}, where {} is lost to rounding", type, of_weights);
  if (keeps_enough()) {
    return fmt::format("{}, which keeps {:.1f}% of the change in the weights", type,
                       std::floor(1000 * (1 - *lost)) / 10);
  }
  if (*lost < 1) {
    return fmt::format("{}, where {:.1f}% of the change in the weights is lost to rounding ({})", type,
                       100 * *lost, of_weights);
  }
  return fmt::format("{}, where up to 100% of the change in the weights is lost: rounding ({}) exceeds it",
                     type, of_weights);
}

double rounding_error(const HostTensor& values, DType type) {
  if (type == DType::f32 || type == values.dtype) return 0;
  std::vector<uint16_t> narrow(FloatRun().size());
  return squared_distance(values, [&](size_t, std::span<const float> run, float* other) {
    convert_elements(run.data(), DType::f32, narrow.data(), type, run.size());
    convert_elements(narrow.data(), type, other, DType::f32, run.size());
  });
}

StorageType storage_as(DType type) {
  return {std::string(name_of(type)),
          [type](const std::string&, const HostTensor& values) { return rounding_error(values, type); }};
}

std::vector<StorageType> types_from(DType base) {
  std::vector<StorageType> types = {storage_as(base)};
  if (base == DType::bf16) types.push_back(storage_as(DType::f16));
  if (base != DType::f32) types.push_back(storage_as(DType::f32));
  return types;
}

Rounding choose_storage(const std::vector<TensorSpec>& specs, const TensorSource& source, const Tune& tune,
                        std::span<const StorageType> types) {
  std::vector<double> errors(types.size());
  Rounding rounding;
  for (const TensorSpec& spec : specs) {
    const HostTensor values = source(spec);
    rounding.size += squared_size(values);
    for (size_t i = 0; i < types.size(); ++i) errors[i] += types[i].error_of(spec.name, values);
    const std::optional<HostTensor> before = tune.before ? tune.before(spec.name) : std::nullopt;
    if (!before || before->shape != values.shape) continue;
    const auto fresh = tune.fresh_rows.find(spec.name);
    rounding.change = rounding.change.value_or(0) + (fresh == tune.fresh_rows.end()
                                                         ? squared_change(values, *before)
                                                         : squared_change(values, *before, fresh->second));
    release_pages(*before);
  }
  if (tune.change) rounding.change = std::min(*tune.change, rounding.change.value_or(*tune.change));
  for (size_t i = 0; i < types.size(); ++i) {
    rounding.type = types[i].name;
    rounding.error = errors[i];
    if (rounding.keeps_enough()) break;
  }
  return rounding;
}

TensorMetadata change_metadata(std::optional<double> change) {
  if (!change) return {};
  return {{kChangeKey, fmt::format("{:.4g}", *change)}};
}

std::optional<double> recorded_change(const TensorMetadata& metadata) {
  const auto found = metadata.find(kChangeKey);
  if (found == metadata.end()) return std::nullopt;
  double change = 0;
  std::from_chars(found->second.data(), found->second.data() + found->second.size(), change);
  return std::isfinite(change) && change > 0 ? change : 0;
}

}  // namespace shoal
