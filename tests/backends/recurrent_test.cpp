// The operations of recurrent layers, and Multiply. Gradients are held to central differences of the f64
// forward.
#include <cmath>

#include "backends/suite.h"

namespace shoal::test {
namespace {

// Of the sum of forward() * dy, by each element of `input`, which forward() reads.
Array slopes(Array& input, const Array& dy, const std::function<Array()>& forward) {
  constexpr double kStep = 1e-5;
  Array result(input.rows, input.columns);
  for (size_t i = 0; i < input.values.size(); ++i) {
    const double middle = input.values[i];
    for (const double sign : {1.0, -1.0}) {
      input.values[i] = middle + sign * kStep;
      result.values[i] += sign * dot(forward()[0], dy[0], std::ssize(dy.values)) / (2 * kStep);
    }
    input.values[i] = middle;
  }
  return result;
}

bool starts_segment(const Ids& segments, int64_t token) {
  return token == 0 || segments[token] != segments[token - 1];
}

// The second sequence goes on from what the first stores in the same call, so that together they are one.
op::CarriedState handed_on(Rig& rig, int64_t tokens, int64_t cut, int64_t size) {
  Ids loads(tokens, -1);
  Ids stores(tokens, -1);
  stores[cut - 1] = loads[cut] = stores.back() = 1;
  return {rig.out(DType::f32, Shape{2, size}), rig.in(loads), rig.in(stores)};
}

class Recurrent : public Operations {
 protected:
  const Ids segments_ = repeated_ids({{1, 7}, {2, 1}, {0, 2}, {3, 2}});
  const int64_t tokens_ = std::ssize(segments_);
};

INSTANTIATE_TEST_SUITE_P(In, Recurrent, both_dtypes(), dtype_label);

TEST_P(Recurrent, CausalConv) {
  constexpr int64_t kChannels = 19;
  constexpr int64_t kTaps = 4;
  Input x = random(dtype(), tokens_, kChannels);
  Input weight = random(DType::f32, kChannels, kTaps);
  Input bias = random(DType::f32, 1, kChannels);
  const Input dy = random(dtype(), tokens_, kChannels);
  const auto convolved = [&](const Ids& segments) {
    Array y(tokens_, kChannels);
    for (int64_t at = 0; at < tokens_ * kChannels; ++at) {
      const int64_t token = at / kChannels;
      const int64_t channel = at % kChannels;
      if (segments[token] == 0) continue;
      y.values[at] = bias[0][channel];
      for (int64_t back = 0; back < kTaps && back <= token && segments[token - back] == segments[token];
           ++back)
        y.values[at] += weight[channel][kTaps - 1 - back] * x[token - back][channel];
    }
    return y;
  };
  const auto forward = [&] { return convolved(segments_); };
  const std::array expected = {slopes(x, dy, forward), slopes(weight, dy, forward),
                               slopes(bias, dy, forward)};
  on_every_backend([&](Rig& rig) {
    op::CausalConv conv{rig.in(x),
                        rig.in(weight, {kChannels, 1, kTaps}),
                        rig.in(bias, {kChannels}),
                        rig.in(segments_),
                        {},
                        rig.out(dtype(), x)};
    const op::CausalConvBackward backward{conv.x,
                                          conv.weight,
                                          conv.segments,
                                          rig.in(dy),
                                          rig.out(dtype(), x),
                                          rig.backend().zeros(DType::f32, conv.weight.shape()),
                                          rig.backend().zeros(DType::f32, {kChannels})};
    rig.run(conv);
    rig.run(backward);
    rig.expect("y", conv.y, forward());
    rig.expect("dx", backward.dx, expected[0]);
    rig.expect("dweight", backward.dweight, expected[1]);
    rig.expect("dbias", backward.dbias, expected[2]);

    conv.segments = rig.in(repeated_ids({{1, 2}, {2, 10}}));
    conv.state = handed_on(rig, tokens_, 2, (kTaps - 1) * kChannels);
    rig.run(conv);
    rig.expect("carried", conv.y, convolved(Ids(tokens_, 1)));
  });
}

constexpr int64_t kScanHeads = 2;
constexpr int64_t kKeyDim = 3;
constexpr int64_t kValueDim = 69;  // four vectors of the widest kind, and a rest

// Of queries, keys, values, rates of decay and strengths.
Array plain_scan(const std::array<Input, 5>& in, const Ids& segments, bool corrects) {
  const int64_t tokens = std::ssize(segments);
  Array y(tokens, kScanHeads * kValueDim);
  for (int64_t column = 0; column < y.columns; ++column) {
    std::array<double, kKeyDim> state{};
    for (int64_t token = 0; token < tokens; ++token) {
      const double decay = starts_segment(segments, token) ? 0 : std::exp(-in[3][token][column / kValueDim]);
      for (double& value : state) value *= decay;
      const double error = in[2][token][column] - (corrects ? dot(in[1][token], state.data(), kKeyDim) : 0);
      add_scaled(in[4][token][column / kValueDim] * error, in[1][token], state.data(), kKeyDim);
      if (segments[token] != 0) y[token][column] = dot(in[0][token], state.data(), kKeyDim);
    }
  }
  return y;
}

TEST_P(Recurrent, ScanWithAndWithoutCorrection) {
  std::array in = {random(dtype(), tokens_, kKeyDim), random(dtype(), tokens_, kKeyDim),
                   random(dtype(), tokens_, kScanHeads * kValueDim),
                   random(DType::f32, tokens_, kScanHeads, 0.2, 0.2),
                   random(DType::f32, tokens_, kScanHeads, 0.5, 0.5)};
  const Input dy = random(dtype(), tokens_, kScanHeads * kValueDim);
  const auto scanned = [&](const Ids& segments, bool corrects) { return plain_scan(in, segments, corrects); };
  for (const bool corrects : {true, false}) {
    const auto forward = [&] { return scanned(segments_, corrects); };
    std::array<Array, 5> expected;
    for (size_t i = 0; i < in.size(); ++i) expected[i] = slopes(in[i], dy, forward);
    on_every_backend([&](Rig& rig) {
      op::Scan scan{{rig.in(in[0]), rig.in(in[1]), rig.in(in[2]), rig.in(in[3]), rig.in(in[4])},
                    rig.in(segments_),
                    {kKeyDim, corrects},
                    {},
                    rig.out(dtype(), dy)};
      std::array<Tensor, 5> din;
      for (size_t i = 0; i < in.size(); ++i) din[i] = rig.out(i < 3 ? dtype() : DType::f32, in[i]);
      rig.run(scan);
      rig.run(op::ScanBackward{
          scan.in, scan.segments, rig.in(dy), scan.spec, {din[0], din[1], din[2], din[3], din[4]}});
      rig.expect("y", scan.y, forward());
      for (size_t i = 0; i < in.size(); ++i) rig.expect("gradient " + std::to_string(i), din[i], expected[i]);

      scan.segments = rig.in(repeated_ids({{1, 5}, {2, 7}}));
      scan.state = handed_on(rig, tokens_, 5, kScanHeads * kKeyDim * kValueDim);
      rig.run(scan);
      rig.expect("carried", scan.y, scanned(Ids(tokens_, 1), corrects));
    });
  }
}

TEST_P(Recurrent, MultiplyByRowsOrByAVector) {
  constexpr int64_t kWidth = 21;
  const Input x = random(dtype(), tokens_, kWidth);
  const Input dy = random(dtype(), tokens_, kWidth);
  for (const Shape& shape : {Shape{kWidth}, Shape{3}, Shape{tokens_, 1}, Shape{tokens_, kWidth}}) {
    Input factors = random(DType::f32, shape.size() == 1 ? 1 : tokens_, shape.back());
    const auto forward = [&] {
      Array y(tokens_, kWidth);
      for (int64_t at = 0; at < tokens_ * kWidth; ++at)
        y.values[at] =
            x.values[at] * factors[at / kWidth % factors.rows][at % kWidth * factors.columns / kWidth];
      return y;
    };
    const Array expected = slopes(factors, dy, forward);
    on_every_backend([&](Rig& rig) {
      const op::Multiply multiply{rig.in(x), rig.in(factors, shape), rig.out(dtype(), x)};
      const op::FactorGradient gradient{multiply.x, rig.in(dy), rig.out(DType::f32, shape)};
      rig.run(multiply);
      rig.run(gradient);
      rig.expect("y", multiply.y, forward());
      rig.expect("dfactors", gradient.dfactors, expected);
    });
  }
}

}  // namespace
}  // namespace shoal::test
