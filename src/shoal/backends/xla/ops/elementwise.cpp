#include <numbers>

#include "shoal/backends/xla/ops/lower.h"
#include "shoal/backends/xla/ops/random.h"

namespace shoal::xla {
namespace {

struct Curve {
  Value value, slope;
};

Curve curve_of(op::Nonlinearity function, Value x) {
  using enum op::Nonlinearity;
  constexpr double kPeakDensity = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  if (function == relu) return {where(x < 0, 0, x), to_f32(x > 0)};
  if (function == relu_squared) return {where(x < 0, 0, x * x), where(x < 0, 0, 2 * x)};
  if (function == exp) return {xla::exp(x), xla::exp(x)};
  if (function == softplus)
    return {where(x < 0, 0, x) + unary("log_plus_one", xla::exp(0 - unary("abs", x))), unary("logistic", x)};
  if (function == tanh) return {unary("tanh", x), 1 - unary("tanh", x) * unary("tanh", x)};
  if (function == sigmoid) {
    const Value s = unary("logistic", x);
    return {s, s * (1 - s)};
  }
  if (function == gelu) {
    const Value below = 0.5 + 0.5 * unary("chlo.erf", x * (1 / std::numbers::sqrt2));
    return {x * below, below + x * xla::exp(x * x * -0.5) * kPeakDensity};
  }
  // Both are x * sigmoid(u), since (1 + tanh(u / 2)) / 2 is sigmoid(u).
  constexpr double kLinear = 4 * kPeakDensity;
  constexpr double kCubic = kLinear * 0.044715;
  const Value s = unary("logistic", function == silu ? x : x * (kLinear + kCubic * x * x));
  const Value through_u = x * s * (1 - s);
  return {x * s, s + (function == silu ? through_u : through_u * (kLinear + 3 * kCubic * x * x))};
}

// The function of x, and that of `up` which it is multiplied by.
template <class Operation>
std::pair<Curve, Curve> gate_of(Lowering& l, const Operation& op) {
  const Value x = l.read_f32(op.x);
  const Value up = op.up ? l.read_f32(op.up) : full(l, Type::f32, {}, 1);
  const auto [limit, sharpness] = op.clamp;
  if (limit == 0) return {curve_of(op.function, x), {up, full(l, Type::f32, {}, 1)}};
  const Curve gate = curve_of(op::Nonlinearity::silu, smaller(x, limit) * sharpness);
  return {{gate.value / sharpness, where(x > limit, 0, gate.slope)},
          {larger(smaller(up, limit), -limit) + 1, to_f32(unary("abs", up) <= limit)}};
}

}  // namespace

void lower(Lowering& l, const op::Fill& op) {
  if (op.stddev == 0 && op.mean == 0) {
    l.clear(op.y);
  } else if (op.stddev == 0) {
    l.write(op.y, full(l, Type::f32, op.y.shape(), op.mean));
  } else {
    // Box and Muller's transform, on two 24-bit halves of one random number.
    const Value bits = mixed_bits(bits64(l, op.key), element_indices(l, op.y.shape(), Type::u64));
    const Value radius = sqrt(-2 * log(to_f32(to((bits >> 40) + 1, Type::i32)) * 0x1p-24));
    const Value angle = to_f32(to(bits & 0xffffff, Type::i32)) * (0x1p-23 * std::numbers::pi);
    l.write(op.y, op.mean + op.stddev * (radius * unary("cosine", angle)));
  }
}

void lower(Lowering& l, const op::Add& op) {
  const Value a = l.read(op.a);
  l.write(op.y, op.b ? to_f32(a) + reshape(l.read_f32(op.b), a.dims()) : a);
}

void lower(Lowering& l, const op::Multiply& op) {
  const int64_t count = op.factors.shape().back();
  l.write(op.y, reshape(l.read_f32(op.x), {op.x.rows(), count, -1}) *
                    reshape(l.read_f32(op.factors), {-1, count, 1}));
}

void lower(Lowering& l, const op::FactorGradient& op) {
  const Value by_row =
      sum(reshape(l.read_f32(op.x) * l.read_f32(op.dy), {op.x.rows(), op.dfactors.shape().back(), -1}));
  l.write(op.dfactors, op.dfactors.shape().size() == 1 ? sum(by_row, 0) : by_row);
}

void lower(Lowering& l, const op::Dropout& op) {
  const Value x = l.read_f32(op.x);
  const Value halves = to(reinterpret(l.read(op.token_keys), Type::u32), Type::u64);
  const Value key = mixed_bits(slice(halves, 1, 1, 1) << 32 | slice(halves, 1, 0, 1), bits64(l, op.site));
  const Value lot = mixed_bits(key, iota(l, {1, x.dim(1)}, 1, Type::u64) + bits64(l, op.first_column)) >> 32;
  l.write(op.y, where(lot < op.rate * 0x1p32, 0, x * (1 / (1 - op.rate))));
}

void lower(Lowering& l, const op::Activation& op) {
  const auto [gate, up] = gate_of(l, op);
  l.write(op.y, gate.value * up.value);
}

void lower(Lowering& l, const op::ActivationBackward& op) {
  const auto [gate, up] = gate_of(l, op);
  const Value dy = l.read_f32(op.dy);
  l.write(op.dx, gate.slope * (dy * up.value));
  if (op.up) l.write(op.dup, gate.value * dy * up.slope);
}

}  // namespace shoal::xla
