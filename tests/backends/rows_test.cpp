// Operations that work element by element or row by row.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "backends/suite.h"
#include "support/errors.h"

namespace shoal::test {
namespace {

// More than one task takes, and no multiple of any vector.
constexpr int64_t kSeveralTasks = 16384 + 21;

TEST_P(Operations, FillWithAConstant) {
  for (const float value : {0.0F, -1.5F}) {
    const Array expected(1, kSeveralTasks, value);
    on_every_backend([&](Rig& rig) {
      const op::Fill fill{.mean = value, .y = rig.out(dtype(), expected)};
      rig.run(fill);
      rig.expect("y", fill.y, expected);
    });
  }
}

TEST_F(F32Operations, FillIsNormalAndAFunctionOfKeyAndIndex) {
  on_every_backend([&](Rig& rig) {
    const auto filled = [&](uint64_t key, int64_t count) {
      const op::Fill fill{3, 0.5F, key, rig.out(DType::f32, Shape{count})};
      rig.run(fill);
      return rig.floats("y", fill.y);
    };
    const std::vector<float> values = filled(7, kSeveralTasks);
    for (const double z : {-2.0, -1.0, 0.0, 0.5, 2.5}) {
      const double share = 0.5 * std::erfc(-z / std::numbers::sqrt2);
      const auto below =
          std::count_if(values.begin(), values.end(), [z](float x) { return x < 3 + 0.5 * z; });
      EXPECT_NEAR(below, share * kSeveralTasks, 4 * std::sqrt(share * (1 - share) * kSeveralTasks)) << z;
    }
    EXPECT_EQ(filled(7, 5), std::vector(values.begin(), values.begin() + 5));
    EXPECT_NE(filled(7, 5), std::vector(values.begin() + 16384, values.begin() + 16389));
    EXPECT_NE(filled(7, 5), filled(8, 5));
  });
}

TEST_P(Operations, AddInPlaceAndAcrossTypes) {
  for (const int64_t size : {int64_t{1}, kSeveralTasks}) {
    const Input a = random(dtype(), 1, size);
    const Input b = random(other_dtype(), 1, size);
    Array sum = a;
    add_scaled(1, b[0], sum[0], size);
    on_every_backend([&](Rig& rig) {
      const Tensor y = rig.in(a);
      rig.run(op::Add{y, rig.in(b), y});
      rig.expect("y", y, sum);
    });
  }
}

TEST_F(F32Operations, ConvertingRoundsAsTheHostDoes) {
  const Input x(Array({1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1.001p-8, -0.0, 3.4e38, kInfinity, -kInfinity}),
                DType::f32);
  const Input rounded(x, DType::bf16);
  const uint32_t nan_in_low_bits = 0x7f800001;
  on_every_backend([&](Rig& rig) {
    Backend& backend = rig.backend();
    EXPECT_EQ(backend.download(backend.as_type(rig.in(x), DType::bf16)).bytes, rounded.host.bytes);
    const Tensor nan =
        backend.upload({DType::f32, {1}, {reinterpret_cast<const char*>(&nan_in_low_bits), 4}}, DType::f32);
    rig.expect("nan", backend.as_type(nan, DType::bf16), Array(1, 1, kNaN));
  });
}

TEST_P(Operations, TakeRowsAndItsBackward) {
  const Input table = random(dtype(), 7, 67);
  const Ids ids = random_ids(301, -1, 6);  // each row many times, and the last never
  const Input dy = random(dtype(), 301, 67);
  Array y(301, 67);
  Array dtable(7, 67);
  for (int64_t row = 0; row < 301; ++row) {
    if (ids[row] < 0) continue;
    add_scaled(1, table[ids[row]], y[row], 67);
    add_scaled(1, dy[row], dtable[ids[row]], 67);
  }
  Array accumulated = dtable;
  add_scaled(1, table[0], accumulated[0], std::ssize(table.values));
  on_every_backend([&](Rig& rig) {
    const op::TakeRows take{rig.in(table), rig.in(ids), rig.out(dtype(), y)};
    rig.run(take);
    rig.expect("y", take.y, y);
    for (const op::Grad& grad : {op::Grad{rig.out(dtype(), dtable)}, op::Grad{rig.in(table), true}}) {
      rig.run(op::TakeRowsBackward{take.ids, rig.in(dy), grad});
      rig.expect("dtable", grad.tensor, grad.accumulate ? accumulated : dtable);
    }
  });
}

TEST_F(F32Operations, TakeRowsOfIdsOfNothingAndOutsideTheTable) {
  on_every_backend([&](Rig& rig) {
    const Tensor table = rig.in(Ids{-5, 1, 0x7f800001});
    const Tensor y = rig.out(DType::i32, Shape{4});
    rig.run(op::TakeRows{table, rig.in(Ids{2, -1, 0, 1}), y});
    rig.expect("y", y, Ids{0x7f800001, 0, -5, 1});
    rig.run(op::TakeRows{rig.out(DType::i32, Shape{0}), rig.out(DType::i32, Shape{0}), y});
    EXPECT_ERROR(rig.run(op::TakeRows{table, rig.in(Ids{0, 0, 0, 3}), y}), "row 3");
  });
}

TEST_P(Operations, SplitAndJoinColumns) {
  const Input whole = random(dtype(), 331, 51);
  std::vector<Array> parts = {{331, 1}, {331, 33}, {331, 17}};
  for (int64_t row = 0; row < whole.rows; ++row) {
    const double* from = whole[row];
    for (Array& part : parts) {
      std::copy_n(from, part.columns, part[row]);
      from += part.columns;
    }
  }
  on_every_backend([&](Rig& rig) {
    op::SplitColumns split{rig.in(whole)};
    for (const Array& part : parts) split.parts.push_back(rig.out(dtype(), part));
    rig.run(split);
    for (size_t i = 0; i < parts.size(); ++i) rig.expect("part", split.parts[i], parts[i]);
    const op::JoinColumns join{split.parts, rig.out(dtype(), whole)};
    rig.run(join);
    rig.expect("whole", join.whole, whole);
  });
}

TEST_P(Operations, DropoutDependsOnKeySiteAndColumnAlone) {
  constexpr int64_t kWidth = 4099;
  const Input x(Array(5, kWidth, 3), dtype());
  const Ids keys = {1, 2, 1, 3, 4, 2, 9, 9, 1, 2};
  on_every_backend([&](Rig& rig) {
    const auto dropped = [&](uint64_t site, float rate) {
      const op::Dropout dropout{rig.in(x), rig.in(keys, {5, 2}), site, rate, rig.out(dtype(), x)};
      rig.run(dropout);
      return rig.floats("y", dropout.y);
    };
    const std::vector<float> y = dropped(1, 0.25F);
    const auto row = [&](int64_t i) {
      return std::vector(y.data() + i * kWidth, y.data() + (i + 1) * kWidth);
    };
    const auto zeros = std::count(y.begin(), y.end(), 0.0F);
    EXPECT_NEAR(zeros, 0.25 * 5 * kWidth, 4 * std::sqrt(0.25 * 0.75 * 7 * kWidth));  // one row counts twice
    EXPECT_EQ(zeros + std::count(y.begin(), y.end(), 4.0F), y.size());
    EXPECT_EQ(row(0), row(4));
    EXPECT_NE(row(0), row(1));
    EXPECT_NE(row(0), row(2));
    EXPECT_NE(dropped(2, 0.25F), y);
    EXPECT_EQ(dropped(1, 0), std::vector(y.size(), 3.0F));
  });
}

// ---- Norms

constexpr float kNormEpsilon = 0.01F;

struct NormReference {
  NormReference(const Array& x, const Array& weight, const Array& bias, const Array& dy, bool centered)
      : y(x.rows, x.columns), dx(y), dweight(1, weight.columns), dbias(dweight) {
    const int64_t width = weight.columns;
    const auto count = static_cast<double>(width);
    for (int64_t first = 0; first < std::ssize(x.values); first += width) {
      const double* incoming = dy[0] + first;
      std::vector<double> unit(x[0] + first, x[0] + first + width);
      const double mean = centered ? std::accumulate(unit.begin(), unit.end(), 0.0) / count : 0;
      for (double& value : unit) value -= mean;
      const double deviation = std::sqrt(dot(unit.data(), unit.data(), width) / count + kNormEpsilon);
      double along = 0;
      for (int64_t i = 0; i < width; ++i) {
        unit[i] /= deviation;
        along += incoming[i] * weight[0][i] * unit[i] / count;
      }
      const double shift = centered ? dot(incoming, weight[0], width) / count : 0;
      for (int64_t i = 0; i < width; ++i) {
        y[0][first + i] = unit[i] * weight[0][i] + (bias ? bias[0][i] : 0);
        dx[0][first + i] = (incoming[i] * weight[0][i] - shift - unit[i] * along) / deviation;
        dweight[0][i] += incoming[i] * unit[i];
        dbias[0][i] += incoming[i];
      }
    }
  }

  Array y, dx, dweight, dbias;
};

class Norm : public Operations {
 protected:
  // The centered cases also have a bias and a dx to add to. Parameters get gradients if `trained`.
  void check(int64_t rows, int64_t heads, int64_t width, bool centered, bool trained) {
    SCOPED_TRACE(fmt::format("width {}", width));
    const Input x = random(dtype(), rows, heads * width, 1, centered ? 10 : 0);
    const Input dy = random(dtype(), rows, heads * width);
    const Input weight = random(dtype(), 1, width);
    const Input bias = centered ? random(dtype(), 1, width) : Input{};
    const Input start = trained ? random(DType::f32, 1, width) : Input{};
    NormReference expected(x, weight, bias, dy, centered);
    add_scaled(1, start[0], expected.dweight[0], start.columns);
    add_scaled(1, start[0], expected.dbias[0], start.columns);
    if (centered) add_scaled(1, dy[0], expected.dx[0], std::ssize(dy.values));
    on_every_backend([&](Rig& rig) {
      const op::Norm norm{rig.in(x), rig.in(weight, {width}), rig.in(bias, {width}), kNormEpsilon,
                          centered,  rig.out(dtype(), x)};
      const op::NormBackward backward{norm.x,
                                      norm.weight,
                                      rig.in(dy),
                                      kNormEpsilon,
                                      centered,
                                      {centered ? rig.in(dy) : rig.out(dtype(), x), centered},
                                      rig.in(start, {width}),
                                      centered ? rig.in(start, {width}) : Tensor{}};
      rig.run(norm);
      rig.run(backward);
      rig.expect("y", norm.y, expected.y);
      rig.expect("dx", backward.dx.tensor, expected.dx);
      if (backward.dweight) rig.expect("dweight", backward.dweight, expected.dweight);
      if (backward.dbias) rig.expect("dbias", backward.dbias, expected.dbias);
    });
  }
};

INSTANTIATE_TEST_SUITE_P(In, Norm, both_dtypes(), dtype_label);

TEST_P(Norm, RootMeanSquare) {
  check(33, 1, 1, false, true);
  check(1, 1, 577, false, false);
  check(35, 3, 16, false, true);
}

TEST_P(Norm, Centered) {
  check(4099, 1, 5, true, true);
  check(67, 1, 49, true, true);
  check(2, 2, 32, true, false);
}

// ---- Activations

double nonlinearity(op::Nonlinearity function, double x) {
  switch (function) {
    case op::Nonlinearity::silu:
      return x / (1 + std::exp(-x));
    case op::Nonlinearity::gelu:
      return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
    case op::Nonlinearity::gelu_tanh:
      return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case op::Nonlinearity::relu_squared:
      return x < 0 ? 0 : x * x;
    case op::Nonlinearity::sigmoid:
      return 1 / (1 + std::exp(-x));
    case op::Nonlinearity::softplus:
      return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
    case op::Nonlinearity::tanh:
      return std::tanh(x);
    case op::Nonlinearity::exp:
      return std::exp(x);
    case op::Nonlinearity::relu:
      break;
  }
  return x < 0 ? 0 : x;
}

class Activation : public Operations {
 protected:
  static constexpr std::array kFunctions = {op::Nonlinearity::silu,      op::Nonlinearity::gelu,
                                            op::Nonlinearity::gelu_tanh, op::Nonlinearity::relu,
                                            op::Nonlinearity::sigmoid,   op::Nonlinearity::softplus,
                                            op::Nonlinearity::tanh};

  void check(op::Nonlinearity function, const Input& x, bool gated) {
    SCOPED_TRACE(fmt::format("function {}, gated {}", static_cast<int>(function), gated));
    const Input up = gated ? random(dtype(), 1, x.columns) : Input{};
    const Input dy = random(dtype(), 1, x.columns);
    Array y(1, x.columns);
    Array dx = y;
    Array dup = y;
    for (int64_t i = 0; i < x.columns; ++i) {
      // From the left, which gives relu the slope of 0 that PyTorch gives it at 0.
      constexpr double kStep = 1e-7;
      const double value = nonlinearity(function, x[0][i]);
      const double gate = gated ? up[0][i] : 1;
      y[0][i] = value * gate;
      dx[0][i] = dy[0][i] * gate * (value - nonlinearity(function, x[0][i] - kStep)) / kStep;
      dup[0][i] = dy[0][i] * value;
    }
    on_every_backend([&](Rig& rig) {
      const op::Activation forward{rig.in(x), rig.in(up), function, rig.out(dtype(), x)};
      const op::ActivationBackward backward{forward.x,           forward.up,
                                            rig.in(dy),          function,
                                            rig.out(dtype(), x), gated ? rig.out(dtype(), x) : Tensor{}};
      rig.run(forward);
      rig.run(backward);
      rig.expect("y", forward.y, y);
      rig.expect("dx", backward.dx, dx);
      if (gated) rig.expect("dup", backward.dup, dup);
    });
  }
};

INSTANTIATE_TEST_SUITE_P(In, Activation, both_dtypes(), dtype_label);

TEST_P(Activation, EachFunctionGatedOrNot) {
  for (const op::Nonlinearity function : kFunctions) {
    check(function, random(dtype(), 1, 203, 5), false);
    check(function, {Array({0, -1000, -100, -61, -20, 20, 61, 100, 1000}), dtype()}, true);
  }
  check(op::Nonlinearity::silu, random(dtype(), 1, kSeveralTasks, 3), true);
}

TEST_P(Activation, NaNIsNotLost) {
  const Input x(Array(1, 1, kNaN), dtype());
  on_every_backend([&](Rig& rig) {
    for (const op::Nonlinearity function : kFunctions) {
      const op::Activation forward{
          .x = rig.in(x), .function = function, .y = rig.backend().zeros(dtype(), {1})};
      rig.run(forward);
      rig.expect("y", forward.y, x);
    }
  });
}

}  // namespace
}  // namespace shoal::test
