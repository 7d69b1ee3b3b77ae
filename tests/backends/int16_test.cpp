// Products in 16-bit integers: near the exact ones, and never overflowing.
#include <fmt/format.h>

#include <cmath>

#include "backends/suite.h"
#include "shoal/backends/cpu/kernels.h"

namespace shoal::test {
namespace {

Array turned(const Array& from) {
  Array to(from.columns, from.rows);
  for (int64_t i = 0; i < std::ssize(from.values); ++i)
    to[i % from.columns][i / from.columns] = from.values[i];
  return to;
}

class Int16 : public F32Operations {
 protected:
  // Each of left's rows times each of right's, plus `start`. A line is rounded to about 2^-16 of its norm,
  // and its error is then met by the other's norm.
  static void expect_product(Rig& rig, std::string_view name, const Tensor& found, const Array& left,
                             const Array& right, double start = 0, double share_of_norms = 1e-4) {
    const std::vector<float> values = rig.floats(name, found);
    const auto norm = [](const Array& of, int64_t row) {
      return std::sqrt(dot(of[row], of[row], of.columns));
    };
    std::vector<double> right_norms(right.rows);
    for (int64_t j = 0; j < right.rows; ++j) right_norms[j] = norm(right, j);
    for (int64_t i = 0; i < left.rows; ++i) {
      const double allowed = share_of_norms * norm(left, i);
      for (int64_t j = 0; j < right.rows; ++j) {
        const double exact = start + dot(left[i], right[j], left.columns);
        const float value = values[i * right.rows + j];
        if (std::isfinite(exact) ? std::abs(value - exact) <= allowed * right_norms[j] + 1e-6 * start
                                 : !std::isfinite(value))
          continue;
        FAIL() << fmt::format("{}[{}, {}] is {}, not {}", name, i, j, value, exact);
      }
    }
  }

  static void check(const Input& x, const Input& weight, const Input& dy, bool transposed = false,
                    double share_of_norms = 1e-4) {
    SCOPED_TRACE(fmt::format("{} rows, {} in, {} out", x.rows, x.columns, dy.columns));
    const Input stored = transposed ? Input(turned(weight), weight.host.dtype) : weight;
    on_every_cpu(
        [&](Rig& rig) {
          const op::Linear forward{
              rig.in(x), {{rig.in(stored), {}, transposed}}, {}, {}, rig.out(DType::f32, dy)};
          rig.run(forward);
          expect_product(rig, "y", forward.y, x, weight, 0, share_of_norms);
          const op::LinearBackward backward{
              .x = forward.x,
              .groups = forward.groups,
              .dy = rig.in(dy),
              .dx = {rig.out(DType::f32, x)},
              .dgroups = {{rig.in(Input(Array(stored.rows, stored.columns, 2), DType::f32))}}};
          rig.run(backward);
          expect_product(rig, "dx", backward.dx.tensor, dy, turned(weight), 0, share_of_norms);
          expect_product(rig, "dweight", backward.dgroups[0].weight, turned(transposed ? x : dy),
                         turned(transposed ? dy : x), 2, share_of_norms);
        },
        {.narrows_products = true});
  }
};

TEST_F(Int16, AllThreeProductsAreNearTheExactOnes) {
  for (const auto [rows, in, out] : {std::array{33, 701, 35}, {37, 32, 409}, {1030, 41, 34}}) {
    const DType type = rows == 37 ? DType::bf16 : DType::f32;
    check(random(DType::f32, rows, in), random(type, out, in), random(DType::f32, rows, out), in == 701);
  }
}

// The largest sums that there can be. Equal elements round alike, so their errors add up.
TEST_F(Int16, LinesOfEqualSignsDoNotOverflow) {
  for (const double value : {1.0, -0.7, 1e-21, 3e20}) {
    check(Input(Array(40, 640, value), DType::f32), Input(Array(32, 640, -3), DType::f32),
          Input(Array(40, 32, 0.25), DType::f32), false, 5e-4);
  }
}

TEST_F(Int16, AnOutlierAZeroOrANonFiniteValueTouchesOnlyItsOwnLines) {
  Array x = random(DType::f32, 40, 100);
  Array weight = random(DType::f32, 36, 100);
  Array dy = random(DType::f32, 40, 36);
  x[1][7] = weight[2][7] = 1e9;
  x[2][99] = -1e25;
  std::fill_n(x[3], x.columns, 0);
  std::fill_n(weight[3], weight.columns, 0);
  x[4][0] = dy[9][35] = kNaN;
  x[5][50] = kInfinity;
  weight[6][98] = -kInfinity;
  check({x, DType::f32}, {weight, DType::f32}, {dy, DType::f32});
}

TEST_F(Int16, AnAdapterAndABiasJoinTheProduct) {
  const Input x = random(DType::f32, 34, 640);
  const Input weight = random(DType::f32, 51, 640);
  const Input bias = random(DType::bf16, 1, 51);
  for (const int64_t rank : {5, 80}) {
    const Input a = random(DType::f32, rank, 640);
    const Input b = random(DType::f32, 51, rank);
    Array merged = weight;
    for (int64_t i = 0; i < 51 * rank; ++i) add_scaled(0.5 * b.values[i], a[i % rank], merged[i / rank], 640);
    Array y(34, 51);
    for (int64_t i = 0; i < 34 * 51; ++i)
      y.values[i] = bias.values[i % 51] + dot(x[i / 51], merged[i % 51], 640);
    on_every_cpu(
        [&](Rig& rig) {
          const op::Linear forward{
              .x = rig.in(x),
              .groups = {{rig.in(weight), rig.in(bias, {51}), false, {{rig.in(a), rig.in(b), 0.5}}}},
              .y = rig.out(DType::f32, y)};
          rig.run(forward);
          const std::vector<float> found = rig.floats("y", forward.y);
          for (size_t i = 0; i < found.size(); ++i) ASSERT_NEAR(found[i], y.values[i], 0.03) << i;
        },
        {.narrows_products = true});
  }
}

TEST_F(Int16, RoundsAllButARouter) {
  const Input x = random(DType::f32, 32, 64);
  const auto product = [&](bool narrows, bool is_exact) {
    const auto backend = make_cpu_backend(1, {.narrows_products = narrows});
    const Tensor values = backend->upload(x.host, DType::f32);
    const Tensor y = backend->empty(DType::f32, {32, 32});
    backend->run(op::Linear{.x = values, .groups = {{.weight = values, .is_exact = is_exact}}, .y = y});
    return backend->download_floats(y);
  };
  EXPECT_EQ(product(true, true), product(false, false));
  EXPECT_EQ(product(true, false) != product(false, false), cpu::best_kernels().multiply_int16 != nullptr);
}

}  // namespace
}  // namespace shoal::test
