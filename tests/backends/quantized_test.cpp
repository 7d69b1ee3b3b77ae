#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "backends/suite.h"
#include "shoal/backends/cpu/cpu_backend.h"
#include "shoal/base/hash.h"
#include "shoal/tensor/host_matrix.h"

namespace shoal::test {
namespace {

constexpr int64_t kGroup = 32;

Tensor quantized(Rig& rig, const Input& weight, DType dtype, bool transposed = false) {
  const Tensor y = rig.backend().empty(dtype, {weight.rows, weight.columns});
  rig.run(op::Quantize{rig.in(weight), transposed, y});
  return y;
}

// The values that a quantised table stands for.
Array restored(Rig& rig, const Tensor& table) {
  Ids ids(table.rows());
  std::iota(ids.begin(), ids.end(), 0);
  const Tensor rows = rig.out(DType::f32, table.shape());
  rig.run(op::TakeRows{table, rig.in(ids), rows});
  Array values(table.rows(), table.columns());
  std::ranges::copy(rig.floats("rows", rows), values.values.begin());
  return values;
}

Input turned(const Input& input) {
  Array other(input.columns, input.rows);
  for (int64_t i = 0; i < input.rows * input.columns; ++i)
    other[i % input.columns][i / input.columns] = input.values[i];
  return {other, input.host.dtype};
}

Array times_transposed(const Array& x, const Array& weight, const Array& bias) {
  Array y(x.rows, weight.rows);
  for (int64_t row = 0; row < y.rows; ++row) {
    for (int64_t out = 0; out < y.columns; ++out)
      y[row][out] = dot(x[row], weight[out], x.columns) + bias[0][out];
  }
  return y;
}

double relative_error(const Array& found, const Array& exact) {
  Array miss = found;
  add_scaled(-1, exact[0], miss[0], std::ssize(miss.values));
  return std::sqrt(dot(miss[0], miss[0], std::ssize(miss.values)) /
                   dot(exact[0], exact[0], std::ssize(miss.values)));
}

TEST_P(Operations, QuantizingMissesByWhatItsStepsImply) {
  const Input weight = random(dtype(), 37, 75);
  on_every_backend([&](Rig& rig) {
    // Rounding a uniform value to n equal steps misses by 1 / n of it, in the root mean square.
    EXPECT_LT(relative_error(restored(rig, quantized(rig, weight, DType::int8)), weight), 1.0 / 254);
    EXPECT_LT(relative_error(restored(rig, quantized(rig, weight, DType::int4)), weight), 1.0 / 15);
  });
}

TEST_P(Operations, QuantizedLinearIsExactOnInputsThatNeedNoRounding) {
  for (const auto& [rows, in, out] : {std::array<int64_t, 3>{1, 5, 3}, {7, 75, 37}, {67, 96, 130}}) {
    Array signs = random(dtype(), rows, in, 1.5);
    for (int64_t i = 0; i < rows * in; ++i) {
      const int64_t size_in_group = 1 + i % in / kGroup + i / in % 3;
      signs.values[i] = std::round(signs.values[i] * 0.99) * static_cast<double>(size_in_group);
    }
    const Input x(signs, dtype());
    const Input weight = random(dtype(), out, in, 1, 0.3);
    const Input bias = random(DType::f32, 1, out);
    for (const DType bits : {DType::int8, DType::int4}) {
      SCOPED_TRACE(fmt::format("{} x {} x {} in {}", rows, in, out, name_of(bits)));
      on_every_backend([&](Rig& rig) {
        const Tensor plain = quantized(rig, weight, bits);
        const Array expected = times_transposed(x, restored(rig, plain), bias);
        for (const bool transposed : {false, true}) {
          const Tensor stored = transposed ? quantized(rig, turned(weight), bits, true) : plain;
          const op::Linear linear{.x = rig.in(x),
                                  .groups = {{stored, rig.in(bias, {out}), transposed}},
                                  .y = rig.out(dtype(), expected)};
          rig.run(linear);
          rig.expect("y", linear.y, expected, if_accelerator(if_bf16(2)));
        }
      });
    }
  }
}

TEST_P(Operations, QuantizingRowsInSlabsGivesTheSameValues) {
  const Input weight = random(dtype(), 75, 40);
  on_every_backend([&](Rig& rig) {
    const Tensor y = rig.backend().empty(DType::int4, {75, 40});
    for (const int64_t first : {0, 32, 64}) {
      Array slab(std::min<int64_t>(32, 75 - first), 40);
      std::copy_n(weight[first], slab.values.size(), slab[0]);
      rig.run(op::Quantize{rig.in(Input(slab, dtype())), false, y, first});
    }
    EXPECT_EQ(restored(rig, y).values, restored(rig, quantized(rig, weight, DType::int4)).values);
  });
}

TEST_P(Operations, GradientsPassThroughTheValuesThatQuantizedWeightsStandFor) {
  // The last is deeper and wider than one packed block.
  for (const auto& [rows, in, out] : {std::array<int64_t, 3>{1, 5, 3}, {19, 75, 37}, {7, 410, 667}}) {
    const Input dy = random(dtype(), rows, out);
    const Input weight = random(dtype(), out, in, 1, 0.3);
    for (const DType bits : {DType::int8, DType::int4}) {
      SCOPED_TRACE(fmt::format("{} x {} x {} in {}", rows, in, out, name_of(bits)));
      on_every_backend([&](Rig& rig) {
        const Tensor plain = quantized(rig, weight, bits);
        const Array expected = times_transposed(dy, turned({restored(rig, plain), DType::f32}), Array(1, in));
        for (const bool transposed : {false, true}) {
          const Tensor stored = transposed ? quantized(rig, turned(weight), bits, true) : plain;
          const op::LinearBackward backward{.groups = {{stored, {}, transposed}},
                                            .dy = rig.in(dy),
                                            .dx = {rig.out(dtype(), expected)},
                                            .dgroups = {{}}};
          rig.run(backward);
          rig.expect("dx", backward.dx.tensor, expected, if_bf16(1));
        }
      });
    }
  }
}

TEST_P(Operations, GradientsInIntegersMissByNoMoreThanRoundingImplies) {
  // The last has more outputs than are turned at a time.
  for (const auto& [rows, in, out] : {std::array<int64_t, 3>{1, 5, 3}, {67, 75, 37}, {5, 20, 2100}}) {
    const Input x = random(dtype(), rows, in);
    const Input dy = random(dtype(), rows, out);
    const Input weight = random(dtype(), out, in);
    const Input a = random(dtype(), 2, in);
    const Input b = random(dtype(), out, 2);
    const Input before = random(dtype(), rows, in);
    const Array through_adapter =
        times_transposed(times_transposed(dy, turned(b), Array(1, 2)), turned(a), Array(1, in));
    for (const DType bits : {DType::int8, DType::int4}) {
      SCOPED_TRACE(fmt::format("{} x {} x {} in {}", rows, in, out, name_of(bits)));
      const auto check = [&](Rig& rig) {
        const Tensor stored = quantized(rig, weight, bits);
        Array expected = times_transposed(dy, turned({restored(rig, stored), DType::f32}), Array(1, in));
        add_scaled(1, through_adapter[0], expected[0], rows * in);
        add_scaled(1, before[0], expected[0], rows * in);
        const op::LinearBackward backward{.x = rig.in(x),
                                          .groups = {{stored, {}, false, {{rig.in(a), rig.in(b)}}}},
                                          .low_rank = rig.out(dtype(), Shape{rows, 2}),
                                          .dy = rig.in(dy),
                                          .dx = {rig.in(before), true},
                                          .dgroups = {{}}};
        rig.run(backward);
        Array found(rows, in);
        std::ranges::copy(rig.floats("dx", backward.dx.tensor), found.values.begin());
        // The weight is rounded to 254 steps, and the gradient to 126 or more.
        EXPECT_LT(relative_error(found, expected), std::hypot(1.0 / 254, 1.0 / 126));
      };
      on_every_backend(check, true);
    }
  }
}

// Every field is random, but for scales that keep the weights near 1.
HostTensor random_blocks(DType type, int64_t rows, int64_t columns) {
  const BlockFormat& format = block_format(type);
  const auto bytes = std::make_shared<std::string>(byte_size_of(type, {rows, columns}), '\0');
  for (size_t i = 0; i < bytes->size(); ++i) (*bytes)[i] = static_cast<char>(random_bits(1, i));
  BlockFields fields{};
  for (size_t at = 0; at < bytes->size(); at += format.bytes) {
    read_block(format, bytes->data() + at, fields);
    if (format.has_exponent) fields.scale[0] = 124 + fields.scale[0] % 3;
    // The first two rows have the extremes, whose sums come nearest to overflow.
    if (const size_t row = at / byte_size_of(type, {columns}); row < 2)
      std::ranges::fill(fields.levels, row * ((1 << format.bits) - 1));
    for (uint8_t* high : {fields.scale + 1, fields.minimum + 1}) *high = (*high & 0x87) | 0x10;
    write_block(format, fields, bytes->data() + at);
  }
  return {type, {rows, columns}, *bytes, bytes};
}

TEST_F(F32Operations, EveryBlockFormatIsUsedExactly) {
  constexpr int64_t kOutputs = 37;
  for (size_t index = 0; index < std::size(kBlockFormats); ++index) {
    SCOPED_TRACE(kBlockFormats[index].name);
    const int64_t in = std::max(2 * kBlockFormats[index].size, 160);
    const HostTensor blocks = random_blocks(block_type(index), kOutputs, in);
    Array weight(kOutputs, in);
    std::ranges::copy(float_values(blocks), weight.values.begin());
    Array signs = random(DType::f32, 6, in, 1.5);
    for (int64_t i = 0; i < 6 * in; ++i)
      signs.values[i] = std::round(signs.values[i] * 0.99) * static_cast<double>(1 + i / kGroup % 3);
    std::fill_n(signs[0], in, 1);
    std::fill_n(signs[1], in, -1);
    const Input dy = random(DType::f32, 3, kOutputs);
    const Array dx = times_transposed(dy, turned({weight, DType::f32}), Array(1, in));
    on_every_backend([&](Rig& rig) {
      const Tensor stored = rig.backend().share(blocks, blocks.dtype);
      EXPECT_LT(relative_error(restored(rig, stored), weight), 1e-6);
      for (const int64_t rows : {2, 6}) {
        Array some(rows, in);
        std::copy_n(signs[0], some.values.size(), some[0]);
        const op::Linear linear{.x = rig.in(Input(some, DType::f32)),
                                .groups = {{stored}},
                                .y = rig.out(DType::f32, Shape{rows, kOutputs})};
        rig.run(linear);
        rig.expect("y", linear.y, times_transposed(some, weight, Array(1, kOutputs)));
      }
      const op::LinearBackward backward{
          .groups = {{stored}}, .dy = rig.in(dy), .dx = {rig.out(DType::f32, dx)}, .dgroups = {{}}};
      rig.run(backward);
      rig.expect("dx", backward.dx.tensor, dx);
    });
  }
}

TEST_F(F32Operations, WeightsRoundedElsewhereAreTheSame) {
  const Input weight = random(DType::f32, 37, 75);
  const std::unique_ptr<Backend> host = make_cpu_backend(1);
  const Tensor rounded = host->empty(DType::int4, {37, 75});
  host->run(op::Quantize{host->upload(weight.host, DType::f32), false, rounded});
  on_every_backend([&](Rig& rig) {
    const Array sent = restored(rig, rig.backend().share(host->download(rounded), DType::int4));
    EXPECT_LT(relative_error(sent, restored(rig, quantized(rig, weight, DType::int4))), 1e-6);
  });
}

TEST_F(F32Operations, AnOutlierDoesNotCoarsenItsNeighboursAtEightBits) {
  Array values = random(DType::f32, 9, 200);
  Array weights = random(DType::f32, 70, 200);
  for (int64_t row = 0; row < values.rows; ++row) values[row][row % 2 == 0 ? 3 : 197] = 300;
  for (int64_t out = 0; out < weights.rows; ++out) weights[out][3] = weights[out][197] = 0;
  const Input weight(weights, DType::f32);
  for (const int64_t rows : {1, 3, 9}) {
    Array some(rows, values.columns);
    std::copy_n(values[0], some.values.size(), some[0]);
    const Input x(some, DType::f32);
    on_every_backend([&](Rig& rig) {
      const Tensor stored = quantized(rig, weight, DType::int8);
      Array found(rows, weight.rows);
      const op::Linear linear{.x = rig.in(x), .groups = {{stored}}, .y = rig.out(DType::f32, found)};
      rig.run(linear);
      std::ranges::copy(rig.floats("y", linear.y), found.values.begin());
      // In one step the outlier's whole group would round to zero.
      EXPECT_LT(relative_error(found, times_transposed(x, restored(rig, stored), Array(1, weight.rows))),
                1.0 / 126);
    });
  }
}

TEST_F(F32Operations, TheLargestIntegersDoNotOverflow) {
  Array values(4, 64);
  for (int64_t i = 0; i < 64; ++i) {
    values[0][i] = 1;
    values[1][i] = -1;
    values[2][i] = static_cast<double>(i % 2);
    values[3][i] = -static_cast<double>(i / 2 % 2);
  }
  const Input x(values, DType::f32);
  for (const DType bits : {DType::int8, DType::int4}) {
    on_every_backend([&](Rig& rig) {
      const Tensor stored = quantized(rig, x, bits);
      const op::Linear linear{.x = rig.in(x), .groups = {{stored}}, .y = rig.out(DType::f32, Shape{4, 4})};
      rig.run(linear);
      rig.expect("y", linear.y, times_transposed(x, restored(rig, stored), Array(1, 4)));
    });
  }
}

TEST_F(F32Operations, QuantizedLinearRoundsItsInputsFinelyAndKeepsANaNToItsRow) {
  Array values = random(DType::f32, 3, 70);
  values[2][40] = kNaN;
  const Input x(values, DType::f32);
  const Input weight = random(DType::f32, 20, 70);
  for (const DType bits : {DType::int8, DType::int4}) {
    on_every_backend([&](Rig& rig) {
      const Tensor stored = quantized(rig, weight, bits);
      const Array expected = times_transposed(x, restored(rig, stored), Array(1, 20));
      const op::Linear linear{.x = rig.in(x), .groups = {{stored}}, .y = rig.out(DType::f32, expected)};
      rig.run(linear);
      rig.expect("y", linear.y, expected, 2);  // eight bits of each input, as in bf16
    });
  }
}

}  // namespace
}  // namespace shoal::test
