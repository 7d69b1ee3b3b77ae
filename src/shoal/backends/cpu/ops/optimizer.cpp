#include <cmath>
#include <numeric>

#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/base/hash.h"

namespace shoal::cpu {
namespace {

struct TensorPiece {
  size_t tensor;
  int64_t first;
  int64_t count;
};

// All tensors are cut up as one job, since an adapter has hundreds that are too small to share one by one.
template <class Item, class SizeOf>
std::vector<TensorPiece> pieces_of(const std::vector<Item>& items, const SizeOf& size_of_item) {
  constexpr int64_t kPiece = 1 << 16;
  std::vector<TensorPiece> pieces;
  for (size_t index = 0; index < items.size(); ++index) {
    const int64_t size = size_of_item(items[index]);
    for (int64_t first = 0; first < size; first += kPiece)
      pieces.push_back({index, first, std::min(kPiece, size - first)});
  }
  return pieces;
}

AdamWStep step_constants(const op::AdamW& op, double rate, float norm, int32_t update) {
  return {.grad_scale = op.clip > 0 ? std::min(1.0F, op.clip / (norm + 1e-6F)) : 1,
          .beta1 = static_cast<float>(op.beta1),
          .one_minus_beta1 = static_cast<float>(1 - op.beta1),
          .beta2 = static_cast<float>(op.beta2),
          .one_minus_beta2 = static_cast<float>(1 - op.beta2),
          .step_size = static_cast<float>(rate / (1 - std::pow(op.beta1, update))),
          .variance_rescale = static_cast<float>(1 / std::sqrt(1 - std::pow(op.beta2, update))),
          .epsilon = op.epsilon};
}

void update_piece(const Kernels& kernels, const AdamWStep& step, const op::AdamWSlot& slot, int32_t update,
                  const TensorPiece& piece) {
  const op::RoundingNoise& noise = slot.noise;
  const int64_t end = piece.first + piece.count;
  for (int64_t at = piece.first; at < end;) {
    const auto [index, count] = noise.part.indices_from(at, end - at);
    kernels.adamw(step,
                  {floats(slot.master) + at, data<float>(slot.grad) + at, floats(slot.mean) + at,
                   floats(slot.variance) + at, floats(slot.rounded) + at, random_bits(noise.key, update),
                   static_cast<uint32_t>(index)},
                  count);
    at += count;
  }
}

}  // namespace

void execute(Device& device, const op::GradNorm& op) {
  // Runs this short lose under 1e-6 in f32; from there on the sum is in f64.
  constexpr int64_t kRun = 1024;
  const std::vector<TensorPiece> pieces = pieces_of(op.grads, [](const Tensor& grad) { return grad.size(); });
  std::vector<double> sums(pieces.size());
  device.team().run(std::ssize(pieces), [&](int64_t index, int) {
    const TensorPiece& piece = pieces[index];
    double sum = 0;
    for (int64_t offset = 0; offset < piece.count; offset += kRun) {
      const Floats run = floats(op.grads[piece.tensor]) + (piece.first + offset);
      sum += device.kernels().dot(run, run, std::min(kRun, piece.count - offset));
    }
    sums[index] = sum;
  });
  const double total = op.group.sum({std::accumulate(sums.begin(), sums.end(), 0.0)}).front();
  *data<float>(op.norm) = static_cast<float>(std::sqrt(total));
}

void execute(Device& device, const op::AdamW& op) {
  const float norm = *data<float>(op.grad_norm);
  if (!std::isfinite(norm)) {
    for (const op::AdamWSlot& slot : op.slots) device.zero(floats(slot.grad), slot.grad.size());
    return;
  }
  const double rate = *data<float>(op.learning_rate);
  const int32_t update = ++*data<int32_t>(op.updates);
  const AdamWStep common = step_constants(op, rate, norm, update);
  const std::vector<TensorPiece> pieces =
      pieces_of(op.slots, [](const op::AdamWSlot& slot) { return slot.grad.size(); });
  device.team().run(std::ssize(pieces), [&](int64_t index, int) {
    const op::AdamWSlot& slot = op.slots[pieces[index].tensor];
    AdamWStep step = common;
    step.keep = static_cast<float>(1 - rate * slot.weight_decay);
    update_piece(device.kernels(), step, slot, update, pieces[index]);
  });
}

}  // namespace shoal::cpu
