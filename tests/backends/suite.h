// The frame of the operation suite. A test makes its inputs and its f64 reference once, then runs on every
// backend that suite.cpp lists, and on several numbers of threads, which must agree to the bit.
// With SHOAL_TEST_DEVICE set to one of XLA's devices, it runs there instead.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <limits>

#include "shoal/backends/cpu/cpu_backend.h"

namespace shoal::test {

using Ids = std::vector<int32_t>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

struct Array {
  Array() = default;
  Array(int64_t rows, int64_t columns, double value = 0)
      : rows(rows), columns(columns), values(rows * columns, value) {}
  // One row.
  explicit Array(std::vector<double> row) : rows(1), columns(std::ssize(row)), values(std::move(row)) {}

  explicit operator bool() const { return columns > 0; }
  double* operator[](int64_t row) { return values.data() + row * columns; }
  const double* operator[](int64_t row) const { return values.data() + row * columns; }

  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<double> values;
};

// Values rounded to the type that backends are given them in. A default-made input is absent.
struct Input : Array {
  Input() = default;
  Input(const Array& exact, DType dtype);

  HostTensor host;
};

double dot(const double* a, const double* b, int64_t count);
// to += scale * from
void add_scaled(double scale, const double* from, double* to, int64_t count);
double log_sum_exp(const double* x, int64_t count);

// Each pair is an id and how many times it repeats.
Ids repeated_ids(const std::vector<std::pair<int32_t, int>>& runs);

// One backend during one case.
class Rig {
 public:
  // Only the first rig of a backend compares values; it leaves its bytes in `results` for the others to
  // match.
  Rig(Backend& backend, std::vector<std::string>& results)
      : backend_(backend), results_(results), is_first_(results.empty()) {}

  Backend& backend() { return backend_; }
  void run(const op::Operation& operation) {
    backend_.run(operation);
    backend_.submit();
  }

  Tensor in(const Input& input, Shape shape = {});
  Tensor in(const Ids& ids, Shape shape = {});
  Tensor scalar(float value) { return backend_.upload_floats({value}); }
  // Every element is NaN, or an id that nothing gives, until it is written.
  Tensor out(DType dtype, Shape shape);
  Tensor out(DType dtype, const Array& like) { return out(dtype, Shape{like.rows, like.columns}); }

  // An element may be off by 1e-5 of the largest, by its own rounding if the tensor is bf16, and by a bf16
  // rounding of the largest for each of `bf16_steps`: results on the way that may be kept in bf16.
  // Infinities and NaNs must match.
  void expect(std::string_view name, const Tensor& found, const Array& expected, int bf16_steps = 0);
  void expect(std::string_view name, const Tensor& found, const Ids& expected);
  // For results that a test judges itself.
  std::vector<float> floats(std::string_view name, const Tensor& found);

 private:
  void expect_same_bytes(std::string_view name, const Tensor& found);

  Backend& backend_;
  std::vector<std::string>& results_;
  bool is_first_;
  size_t next_result_ = 0;
};

// For operations on f32 and i32 alone.
class F32Operations : public ::testing::Test {
 protected:
  static void on_every_backend(const std::function<void(Rig&)>& body, bool rounds_gradients = false);
  // For what only the cpu backend does. The options' kernels are replaced by each set in turn.
  static void on_every_cpu(const std::function<void(Rig&)>& body, const CpuOptions& options = {});

  // An accelerator rounds a product to bf16 before it adds to it, and a quantised weight before it
  // multiplies.
  static int if_accelerator(int steps);

  // Uniform in centre ± spread, and the same in every run of a test.
  Input random(DType dtype, int64_t rows, int64_t columns, double spread = 1, double centre = 0);
  Ids random_ids(int64_t count, int32_t least, int32_t end);

 private:
  double next_uniform();

  uint64_t drawn_ = 0;
};

// Each test runs once in f32 and once in bf16.
class Operations : public F32Operations, public ::testing::WithParamInterface<DType> {
 protected:
  static DType dtype() { return GetParam(); }
  static DType other_dtype() { return dtype() == DType::f32 ? DType::bf16 : DType::f32; }
  static int if_bf16(int steps) { return dtype() == DType::bf16 ? steps : 0; }
};

// For INSTANTIATE_TEST_SUITE_P on a fixture derived from Operations.
inline auto both_dtypes() { return ::testing::Values(DType::f32, DType::bf16); }
inline std::string dtype_label(const ::testing::TestParamInfo<DType>& test) {
  return std::string(name_of(test.param));
}

}  // namespace shoal::test
