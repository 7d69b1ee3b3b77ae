#include "backends/suite.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "backends/sixteen_lanes.h"
#include "shoal/backends/xla/xla_backend.h"
#include "shoal/base/hash.h"

namespace shoal::test {
namespace {

struct BackendRow {
  std::string name;
  std::function<std::unique_ptr<Backend>(int threads, CpuOptions options)> make;
  std::vector<int> thread_counts;
};

BackendRow cpu_row(const cpu::Kernels& kernels, std::vector<int> thread_counts) {
  return {fmt::format("cpu, {}", kernels.name),
          [&kernels](int threads, CpuOptions options) {
            options.kernels = &kernels;
            return make_cpu_backend(threads, options);
          },
          std::move(thread_counts)};
}

// A new backend joins the suite by adding a row.
std::vector<BackendRow> backend_rows() {
  if (const char* device = std::getenv("SHOAL_TEST_DEVICE")) {
    return {{device,
             [device](int /*threads*/, const CpuOptions& /*options*/) {
               return make_xla_backend({.device = device});
             },
             {1}}};
  }
  // Work is divided by the size of a tile, so each size gets some threads, and the fastest kernels get all.
  std::vector<BackendRow> rows;
#if defined(__x86_64__)
  rows = {cpu_row(kSixteenLanes, {1}), cpu_row(kSixteenLanesInPairs, {1, 3}),
          cpu_row(kSixteenLanesInTiles, {3})};
#endif
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) rows.push_back(cpu_row(*kernels, {1, 7}));
  rows.back().thread_counts = {1, 2, 3, 7, 64};
  return rows;
}

void on_every_row(const std::function<void(Rig&)>& body, const CpuOptions& options) {
  for (const BackendRow& row : backend_rows()) {
    std::vector<std::string> results;
    for (const int threads : row.thread_counts) {
      SCOPED_TRACE(fmt::format("{}, {} threads", row.name, threads));
      const std::unique_ptr<Backend> backend = row.make(threads, options);
      Rig rig(*backend, results);
      body(rig);
    }
  }
}

constexpr double kF32Tolerance = 1e-5;
constexpr double kBf16Rounding = 0x1p-8;  // half the gap between neighbours, relative to the smaller

double largest_finite(const Array& array) {
  double largest = 0;
  const double* end = array[array.rows];
  for (const double* value = array[0]; value != end; ++value) {
    const double size = std::fabs(*value);
    if (size > largest && size < kInfinity) largest = size;
  }
  return largest;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(In, Operations, both_dtypes(), dtype_label);

Input::Input(const Array& exact, DType dtype) : Array(exact) {
  std::vector<float> narrow(values.begin(), values.end());
  const std::string_view bytes(reinterpret_cast<const char*>(narrow.data()), narrow.size() * sizeof(float));
  host = HostTensor{DType::f32, {rows, columns}, bytes}.copied_as(dtype);
  convert_elements(host.bytes.data(), dtype, narrow.data(), DType::f32, narrow.size());
  values.assign(narrow.begin(), narrow.end());
}

double dot(const double* a, const double* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

void add_scaled(double scale, const double* from, double* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += scale * from[i];
}

double log_sum_exp(const double* x, int64_t count) {
  const double largest = *std::max_element(x, x + count);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += std::exp(x[i] - largest);
  return largest + std::log(sum);
}

Ids repeated_ids(const std::vector<std::pair<int32_t, int>>& runs) {
  Ids ids;
  for (const auto& [id, count] : runs) ids.insert(ids.end(), count, id);
  return ids;
}

Tensor Rig::in(const Input& input, Shape shape) {
  if (!input) return {};
  HostTensor host = input.host;
  if (!shape.empty()) host.shape = std::move(shape);
  return backend_.upload(host, host.dtype);
}

Tensor Rig::in(const Ids& ids, Shape shape) {
  return ids.empty() ? Tensor{} : backend_.upload_ints(ids, std::move(shape));
}

Tensor Rig::out(DType dtype, Shape shape) {
  const int64_t count = element_count(shape);
  if (dtype == DType::i32) return backend_.upload_ints(Ids(count, -12345), std::move(shape));
  const std::string ones(count * size_of(dtype), '\xff');
  return backend_.upload({dtype, std::move(shape), ones}, dtype);
}

void Rig::expect_same_bytes(std::string_view name, const Tensor& found) {
  const HostTensor host = backend_.download(found);
  if (is_first_) {
    results_.emplace_back(host.bytes);
  } else {
    EXPECT_TRUE(host.bytes == results_.at(next_result_++)) << name << " depends on the number of threads";
  }
}

std::vector<float> Rig::floats(std::string_view name, const Tensor& found) {
  expect_same_bytes(name, found);
  return backend_.download_floats(found);
}

void Rig::expect(std::string_view name, const Tensor& found, const Array& expected, int bf16_steps) {
  expect_same_bytes(name, found);
  if (!is_first_) return;
  const int64_t count = found.size();
  ASSERT_EQ(count, expected.values.size()) << name;
  const std::vector<float> values = backend_.download_floats(found);
  const double shared = largest_finite(expected) * (kF32Tolerance + bf16_steps * kBf16Rounding);
  const double own = found.dtype() == DType::bf16 ? kBf16Rounding : 0;
  const float* value = values.data();
  const double* wanted = expected[0];
  for (int64_t i = 0; i < count; ++i) {
    const double allowed = shared + own * std::fabs(wanted[i]);
    if (allowed < kInfinity && std::fabs(value[i] - wanted[i]) <= allowed) continue;
    if (value[i] == wanted[i] || (std::isnan(value[i]) && std::isnan(wanted[i]))) continue;
    FAIL() << fmt::format("{}[{}, {}] is {}, not {} within {}", name, i / expected.columns,
                          i % expected.columns, value[i], wanted[i], allowed);
  }
}

void Rig::expect(std::string_view name, const Tensor& found, const Ids& expected) {
  EXPECT_EQ(backend_.download_ints(found), expected) << name;
}

void F32Operations::on_every_backend(const std::function<void(Rig&)>& body, bool rounds_gradients) {
  on_every_row(body, {.rounds_gradients = rounds_gradients});
}

void F32Operations::on_every_cpu(const std::function<void(Rig&)>& body, const CpuOptions& options) {
  if (std::getenv("SHOAL_TEST_DEVICE") == nullptr) on_every_row(body, options);
}

int F32Operations::if_accelerator(int steps) {
  const char* device = std::getenv("SHOAL_TEST_DEVICE");
  return device != nullptr && std::string_view(device) != "xla-cpu" ? steps : 0;
}

double F32Operations::next_uniform() { return static_cast<double>(random_bits(1, drawn_++) >> 11) * 0x1p-53; }

Input F32Operations::random(DType dtype, int64_t rows, int64_t columns, double spread, double centre) {
  Array array(rows, columns);
  double* values = array[0];
  for (int64_t i = 0; i < rows * columns; ++i) values[i] = centre + spread * (2 * next_uniform() - 1);
  return {array, dtype};
}

Ids F32Operations::random_ids(int64_t count, int32_t least, int32_t end) {
  Ids ids(count);
  for (int32_t& id : ids) id = least + static_cast<int32_t>(next_uniform() * (end - least));
  return ids;
}

}  // namespace shoal::test
