#include "shoal/ops/linear.h"

#include "shoal/base/error.h"

namespace shoal::ops {
namespace {

int64_t output_width(const Tensor& x, const op::LinearWeights& weights) {
  const Shape& shape = weights.weight.shape();
  if (x.columns() != shape[weights.transposed ? 0 : 1]) {
    fail("linear: an input of {} does not fit a weight of {}", to_string(x.shape()), to_string(shape));
  }
  return shape[weights.transposed ? 1 : 0];
}

}  // namespace

Var linear(Tape& tape, const Var& x, std::vector<LinearParameters> groups, const RowAssignment& rows,
           DType dtype) {
  Backend& backend = tape.backend();
  op::Linear forward{.x = x.value, .group_offsets = rows.group_offsets, .row_adapters = rows.adapters};
  op::LinearBackward backward{.group_offsets = rows.group_offsets};
  bool trains = false;
  int64_t rank = 0;
  for (LinearParameters& group : groups) {
    if (group.grads.weight || group.grads.lora_a) backward.x = x.value;
    trains = trains || backward.x || group.grads.bias;
    if (!group.weights.adapters.empty() && group.weights.adapters[0].a) {
      rank = std::max(rank, group.weights.adapters[0].a.rows());
    }
    forward.groups.push_back(std::move(group.weights));
    backward.dgroups.push_back(std::move(group.grads));
  }
  const bool tracked = tape.tracks(x) || (trains && tape.is_recording());
  if (tracked && rows.adapters) fail("linear: rows with adapters of their own cannot be trained");

  if (!tape.recall({&forward.y, &forward.low_rank})) {
    forward.y = backend.empty(dtype, {x.value.rows(), output_width(x.value, forward.groups.front())});
    if ((tracked || tape.keeps_products()) && rank > 0)
      forward.low_rank = backend.empty(x.value.dtype(), {x.value.rows(), rank});
    backend.run(forward);
    tape.remember({forward.y, forward.low_rank});
  }

  backward.groups = std::move(forward.groups);
  backward.low_rank = forward.low_rank;
  return tape.record(forward.y, tracked,
                     [backward = std::move(backward), dx = x.grad](Backend& on, const Tensor& dy) mutable {
                       backward.dy = dy;
                       if (dx) backward.dx = dx->destination(on);
                       on.run(std::move(backward));
                     });
}

TokenScores head_loss(Tape& tape, const Var& x, const Var& weight, const Tensor& targets,
                      const Tensor& token_weights, const Group& group, int64_t first_row,
                      const ExtraLogits& extra, float cap, const Scoring& scoring) {
  Backend& backend = tape.backend();
  const op::HeadLoss loss{
      .x = x.value,
      .weight = weight.value,
      .targets = targets,
      .token_weights = token_weights,
      .losses = backend.empty(DType::f32, targets.shape()),
      .correct = backend.empty(DType::i32, targets.shape()),
      .dx = tape.tracks(x) ? backend.empty_like(x.value) : Tensor{},
      .dweight = tape.tracks(weight) ? weight.accumulator() : Tensor{},
      .group = group,
      .first_row = first_row,
      .extra_ids = extra.ids,
      .extra = extra.values.value,
      .dextra = tape.tracks(extra.values) ? backend.empty_like(extra.values.value) : Tensor{},
      .cap = cap,
      .temperature = scoring.temperature,
      .teacher = scoring.teacher,
      .is_reversed = scoring.is_reversed};
  backend.run(loss);
  tape.seed(x, loss.dx);
  tape.seed(extra.values, loss.dextra);
  return {loss.losses, loss.correct};
}

}  // namespace shoal::ops
