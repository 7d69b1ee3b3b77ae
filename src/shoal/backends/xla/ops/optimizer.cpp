#include <cmath>

#include "shoal/backends/xla/ops/lower.h"
#include "shoal/backends/xla/ops/random.h"

namespace shoal::xla {
namespace {

// Chris Wellons's lowbias32, as in the cpu backend.
Value scrambled(Value bits) {
  bits = (bits ^ (bits >> 16)) * 0x7feb352dU;
  bits = (bits ^ (bits >> 15)) * 0x846ca68bU;
  return bits ^ (bits >> 16);
}

// The noise that rounds a bf16 mean, variance and master.
Values rounding_noise(const op::AdamWSlot& slot, Value update) {
  Builder& builder = update.builder();
  const Shape& dims = slot.master.shape();
  Value index = element_indices(builder, dims, Type::u32);
  const PartOf& part = slot.noise.part;
  if (!part.region.empty()) index = index / dims.back() * part.whole.back() + index % dims.back();
  const Value key = mixed_bits(bits64(builder, slot.noise.key), to(update, Type::u64));
  const Value first =
      scrambled(index + static_cast<uint32_t>(part.indices_from(0, 1).first) + to(key, Type::u32));
  const Value second = scrambled(first ^ to(key >> 32, Type::u32));
  return {first, second, second >> 16};
}

Value rounded_by_lot(Value value, Value noise) {
  return reinterpret((reinterpret(value, Type::u32) + (noise & 0xffffU)) & 0xffff0000U, Type::f32);
}

}  // namespace

void lower(Lowering& l, const op::GradNorm& op) {
  Value squares = full(l, Type::f32, {}, 0);
  for (const Tensor& tensor : op.grads) {
    const Value grad = l.read(tensor);
    squares = squares + reduce_all(Fold::sum, grad * grad);
  }
  l.write(op.norm, sqrt(squares));
}

void lower(Lowering& l, const op::AdamW& op) {
  const Value norm = l.read_scalar(op.grad_norm);
  const Value is_sound = is_finite(norm);
  const Value rate = l.read_scalar(op.learning_rate);
  const Value update = l.read_scalar(op.updates) + to(is_sound, Type::i32);
  // 1 - beta^update, which a power would lose to cancellation in f32.
  const auto bias = [&](double beta) {
    return -1 * unary("exponential_minus_one", to_f32(update) * std::log(beta));
  };
  const Value grad_scale = op.clip > 0 ? smaller(op.clip / (norm + 1e-6), 1) : full_like(norm, 1);
  // Past the barrier these are computed once, and not for every element.
  const Values common = barrier({grad_scale, rate / bias(op.beta1), unary("rsqrt", bias(op.beta2))});

  for (const op::AdamWSlot& slot : op.slots) {
    const Values before = {l.read_f32(slot.mean), l.read_f32(slot.variance), l.read_f32(slot.master)};
    const Value grad = l.read(slot.grad) * common[0];
    Values after = {before[0] * op.beta1 + grad * (1 - op.beta1),
                    before[1] * op.beta2 + grad * grad * (1 - op.beta2)};
    after.push_back(before[2] * (1 - rate * slot.weight_decay) -
                    after[0] * common[1] / (sqrt(after[1]) * common[2] + op.epsilon));
    const Values noise = slot.master.dtype() == DType::bf16 ? rounding_noise(slot, update) : Values{};
    for (size_t i = 0; i < after.size(); ++i)
      after[i] = where(is_sound, noise.empty() ? after[i] : rounded_by_lot(after[i], noise[i]), before[i]);
    l.write(slot.mean, after[0]);
    l.write(slot.variance, after[1]);
    l.write(slot.master, after[2]);
    l.write(slot.rounded, after[2]);
    l.clear(slot.grad);
  }
  l.write(op.updates, update);
}

}  // namespace shoal::xla
