// The nonlinearities, gated or not, and their gradients.
#pragma once

#include "shoal/backends/cpu/kernels/vector.h"

namespace shoal::cpu {
namespace {

struct Curve {
  Vec value;
  Vec slope;
};

SHOAL_INLINE Vec sigmoid(Vec x) { return 1.0F / (1.0F + exponential(-x)); }

SHOAL_INLINE Curve silu(Vec x) {
  const Vec s = sigmoid(x);
  return {x * s, s + x * s * (1.0F - s)};
}

// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, good to 7.5e-8.
SHOAL_INLINE Curve gelu(Vec x) {
  const Vec density = exponential(x * x * -0.5F) * 0.398942280F;
  const Vec t = 1.0F / (1.0F + 0.2316419F * larger(x, -x));
  const Vec tail =
      density * t *
      (0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  const Vec below = x < 0.0F ? tail : 1.0F - tail;
  return {x * below, below + x * density};
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
SHOAL_INLINE Curve gelu_tanh(Vec x) {
  constexpr float kLinear = 2 * 0.797884561F;
  constexpr float kCubic = kLinear * 0.044715F;
  const Vec s = sigmoid(x * (kLinear + kCubic * x * x));
  return {x * s, s + x * s * (1.0F - s) * (kLinear + 3 * kCubic * x * x)};
}

SHOAL_INLINE Curve relu(Vec x) { return {x < 0.0F ? Vec{} : x, x > 0.0F ? splat(1) : Vec{}}; }

SHOAL_INLINE Curve relu_squared(Vec x) {
  const Vec positive = relu(x).value;
  return {positive * positive, positive + positive};
}

SHOAL_INLINE Curve logistic(Vec x) {
  const Vec s = sigmoid(x);
  return {s, s * (1.0F - s)};
}

// max(x, 0) + log(1 + e), for e = exp(-|x|). The logarithm is 2 atanh(e / (2 + e)), whose series is quick.
SHOAL_INLINE Curve softplus(Vec x) {
  const Vec e = exponential(-larger(x, -x));
  const Vec s = e / (2.0F + e);
  Vec series{};
  SHOAL_UNROLL
  for (int power = 13; power > 0; power -= 2) series = series * s * s + 2.0F / static_cast<float>(power);
  return {relu(x).value + s * series, sigmoid(x)};
}

SHOAL_INLINE Curve hyperbolic_tangent(Vec x) {
  const Vec value = 2.0F * sigmoid(x + x) - 1.0F;
  return {value, 1.0F - value * value};
}

[[gnu::noinline]] void cap_scores(float* scores, int64_t size, float cap) {
  for_each_vector(size, [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    store(f32_at(scores), i, count, hyperbolic_tangent(load(f32_at(scores), i, count) / cap).value * cap);
  });
}

SHOAL_INLINE Curve growth(Vec x) { return {exponential(x), exponential(x)}; }

template <Curve kFunction(Vec)>
void activate(Floats x, Floats up, Floats y, int64_t size) {
  for_each_vector(size, [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    const Vec value = kFunction(load(x, i, count)).value;
    store(y, i, count, up ? value * load(up, i, count) : value);
  });
}

template <Curve kFunction(Vec)>
void activate_backward(Floats x, Floats up, Floats dy, Floats dx, Floats dup, int64_t size) {
  for_each_vector(size, [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    const Curve curve = kFunction(load(x, i, count));
    const Vec incoming = load(dy, i, count);
    store(dx, i, count, curve.slope * (up ? incoming * load(up, i, count) : incoming));
    if (up) store(dup, i, count, curve.value * incoming);
  });
}

void clamped_gate(float limit, float sharpness, Floats x, Floats up, Floats dy, Floats out, Floats dup,
                  int64_t size) {
  for_each_vector(size, [=](int64_t i, int64_t count) SHOAL_INLINE_LAMBDA {
    const Vec gate = load(x, i, count);
    const Vec linear = load(up, i, count);
    const Curve curve = silu((gate > limit ? splat(limit) : gate) * sharpness);
    const Vec value = curve.value / sharpness;
    const Vec factor = (linear > limit ? splat(limit) : linear < -limit ? splat(-limit) : linear) + 1.0F;
    if (!dy) {
      store(out, i, count, value * factor);
      return;
    }
    const Vec incoming = load(dy, i, count);
    store(out, i, count, gate > limit ? Vec{} : incoming * curve.slope * factor);
    store(dup, i, count, larger(linear, -linear) > limit ? Vec{} : incoming * value);
  });
}

// Both lists are in the order of op::Nonlinearity.
void activation(int function, Floats x, Floats up, Floats y, int64_t size) {
  constexpr decltype(&activate<silu>) kByFunction[] = {
      activate<silu>,     activate<gelu>,         activate<gelu_tanh>,
      activate<relu>,     activate<relu_squared>, activate<logistic>,
      activate<softplus>, activate<growth>,       activate<hyperbolic_tangent>};
  kByFunction[function](x, up, y, size);
}

void activation_backward(int function, Floats x, Floats up, Floats dy, Floats dx, Floats dup, int64_t size) {
  constexpr decltype(&activate_backward<silu>) kByFunction[] = {
      activate_backward<silu>,     activate_backward<gelu>,         activate_backward<gelu_tanh>,
      activate_backward<relu>,     activate_backward<relu_squared>, activate_backward<logistic>,
      activate_backward<softplus>, activate_backward<growth>,       activate_backward<hyperbolic_tangent>};
  kByFunction[function](x, up, dy, dx, dup, size);
}

}  // namespace
}  // namespace shoal::cpu
