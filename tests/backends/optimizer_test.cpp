#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/suite.h"

namespace shoal::test {
namespace {

TEST_F(F32Operations, GradNormOverMillionsOfElements) {
  // Equal values are the worst case for a running sum, as their rounding errors all lean one way.
  constexpr int64_t kEqual = 3'000'017;
  const Input noise = random(DType::f32, 1, 1031, 5);
  const double squares = kEqual * std::pow(double{0.1F}, 2) + dot(noise[0], noise[0], 1031) + 9;
  const std::vector<float> equal(kEqual, 0.1F);
  on_every_backend([&](Rig& rig) {
    const op::GradNorm norm{{rig.scalar(3), rig.backend().upload_floats(equal), rig.in(noise)},
                            rig.out(DType::f32, Shape{1})};
    rig.run(norm);
    rig.expect("norm", norm.norm, Array(1, 1, std::sqrt(squares)));
  });
}

TEST_F(F32Operations, GradNormOfNothingAndOfNonFiniteGradients) {
  on_every_backend([&](Rig& rig) {
    const Tensor norm = rig.out(DType::f32, Shape{1});
    rig.run(op::GradNorm{{}, norm});
    rig.expect("norm", norm, Array(1, 1));
    for (const double value : {kInfinity, kNaN}) {
      rig.run(op::GradNorm{{rig.scalar(1), rig.scalar(static_cast<float>(value))}, norm});
      rig.expect("norm", norm, Array(1, 1, value));
    }
  });
}

op::AdamW adamw_of(Rig& rig, float rate, float norm, float clip, int32_t updates) {
  return {rig.scalar(rate), rig.scalar(norm), 0.9, 0.999, 1e-3F, clip, {}, rig.in(Ids{updates})};
}

class AdamW : public F32Operations {
 protected:
  // One update, as torch.optim.AdamW documents it, of two tensors of which one decays.
  void check(int64_t size, float norm, float clip, int32_t earlier_updates) {
    constexpr float kRate = 0.125F;
    constexpr float kDecay = 0.25F;
    const Input master = random(DType::f32, 1, size);
    const Input grad = random(DType::f32, 1, size);
    const Input mean = random(DType::f32, 1, size, 0.1);
    const Input variance = random(DType::f32, 1, size, 0.001, 0.002);
    Array new_mean(1, size);
    Array new_variance(1, size);
    Array plain(1, size);
    const double scale = clip > 0 ? std::min(1.0, clip / (norm + 1e-6)) : 1;
    const double mean_bias = 1 - std::pow(0.9, earlier_updates + 1);
    const double variance_bias = 1 - std::pow(0.999, earlier_updates + 1);
    for (int64_t i = 0; i < size; ++i) {
      const double clipped = scale * grad[0][i];
      const double m = new_mean[0][i] = 0.9 * mean[0][i] + 0.1 * clipped;
      const double v = new_variance[0][i] = 0.999 * variance[0][i] + 0.001 * clipped * clipped;
      plain[0][i] = master[0][i] - kRate * m / mean_bias / (std::sqrt(v / variance_bias) + 1e-3);
    }
    Array decayed = plain;
    add_scaled(-kRate * kDecay, master[0], decayed[0], size);
    const Array zeros(1, size);
    on_every_backend([&](Rig& rig) {
      op::AdamW adamw = adamw_of(rig, kRate, norm, clip, earlier_updates);
      for (const Tensor& rounded : {Tensor{}, rig.out(DType::bf16, master)}) {
        adamw.slots.push_back(
            {rig.in(master), rig.in(grad), rig.in(mean), rig.in(variance), rounded, rounded ? kDecay : 0});
      }
      rig.run(adamw);
      const op::AdamWSlot& slot = adamw.slots[1];
      rig.expect("master without decay", adamw.slots[0].master, plain);
      rig.expect("master", slot.master, decayed);
      rig.expect("rounded", slot.rounded, decayed);
      rig.expect("mean", slot.mean, new_mean);
      rig.expect("variance", slot.variance, new_variance);
      rig.expect("grad", slot.grad, zeros);
      rig.expect("updates", adamw.updates, Ids{earlier_updates + 1});
    });
  }
};

TEST_F(AdamW, MatchesItsDefinition) {
  check(1, 4, 0, 0);
  check(37, 0.5F, 1, 100000);
  check(65536 + 19, 4, 1, 6);
}

TEST_F(AdamW, NonFiniteNormClearsTheGradientsAndNothingElse) {
  const Input values = random(DType::bf16, 1, 5);
  const Input wide(values, DType::f32);
  on_every_backend([&](Rig& rig) {
    for (const double norm : {kInfinity, kNaN}) {
      op::AdamW adamw = adamw_of(rig, 0.1F, static_cast<float>(norm), 1, 3);
      const op::AdamWSlot slot{
          rig.in(wide), rig.out(DType::f32, wide), rig.in(wide), rig.in(wide), rig.in(values), 0.1F};
      adamw.slots = {slot};
      rig.run(adamw);
      for (const Tensor& kept : {slot.master, slot.mean, slot.variance, slot.rounded}) {
        rig.expect("kept", kept, values);
      }
      rig.expect("grad", slot.grad, Array(1, 5));
      rig.expect("updates", adamw.updates, Ids{3});
    }
  });
}

TEST_F(AdamW, UpdatesTooSmallForBf16AddUp) {
  on_every_backend([&](Rig& rig) {
    op::AdamW adamw = adamw_of(rig, 1e-4F, 1, 0, 0);
    adamw.epsilon = 1e-8F;
    const op::AdamWSlot slot{rig.scalar(1), rig.scalar(0), rig.scalar(0), rig.scalar(0),
                             rig.out(DType::bf16, Shape{1})};
    adamw.slots = {slot};
    for (int step = 0; step < 100; ++step) {
      rig.run(op::Fill{.mean = 1, .y = slot.grad});
      rig.run(adamw);
    }
    rig.expect("master", slot.master, Array(1, 1, 0.99));
    rig.expect("rounded", slot.rounded, Array(1, 1, 0.99));
  });
}

// The master weights after 100 steps from 1 with gradients of 1.
std::vector<float> lean_steps(Rig& rig, int64_t rows, int64_t columns, const op::RoundingNoise& noise) {
  op::AdamW adamw = adamw_of(rig, 1e-4F, 1, 0, 0);
  adamw.epsilon = 1e-8F;
  const auto filled = [&](double value, DType dtype) {
    return rig.in(Input(Array(rows, columns, value), dtype));
  };
  const op::AdamWSlot slot{.master = filled(1, DType::bf16),
                           .grad = filled(0, DType::f32),
                           .mean = filled(0, DType::bf16),
                           .variance = filled(0, DType::bf16),
                           .noise = noise};
  adamw.slots = {slot};
  for (int step = 0; step < 100; ++step) {
    rig.run(op::Fill{.mean = 1, .y = slot.grad});
    rig.run(adamw);
  }
  return rig.floats("master", slot.master);
}

TEST_F(AdamW, ABf16StateIsRoundedWithoutBiasAndAlikeInAnyRegion) {
  on_every_backend([&](Rig& rig) {
    const std::vector<float> whole = lean_steps(rig, 40, 50, {.key = 7});
    // Each weight strays by about 0.006, so their mean by 0.00014.
    EXPECT_NEAR(std::accumulate(whole.begin(), whole.end(), 0.0) / 2000, 0.99, 0.0005);
    const std::vector<float> region =
        lean_steps(rig, 3, 19, {.key = 7, .part = {{40, 50}, {{{5, 3}}, {{11, 19}}}}});
    for (int i = 0; i < 3 * 19; ++i) EXPECT_EQ(region[i], whole[(5 + i / 19) * 50 + 11 + i % 19]);
    EXPECT_NE(lean_steps(rig, 40, 50, {.key = 8}), whole);
  });
}

}  // namespace
}  // namespace shoal::test
