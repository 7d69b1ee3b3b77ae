#include "shoal/ops/recurrent.h"

#include <algorithm>
#include <array>

namespace shoal::ops {

Var causal_conv(Tape& tape, const Var& x, const Var& weight, const Var& bias, const Segments& segments,
                const op::CarriedState& state) {
  const Tensor y = tape.backend().empty_like(x.value);
  tape.backend().run(
      op::CausalConv{x.value, weight.value, bias.value, segments.ids, state, y, segments.forks});
  return tape.record(y, tape.tracks(x) || tape.tracks(weight), [=](Backend& backend, const Tensor& dy) {
    const Tensor dx = backend.empty_like(x.value);
    backend.run(op::CausalConvBackward{x.value, weight.value, segments.ids, dy, dx, weight.accumulator(),
                                       bias.accumulator(), segments.forks});
    if (x.grad) x.grad->add(backend, dx);
  });
}

Var scan(Tape& tape, const ScanInputs& in, const Segments& segments, const op::ScanSpec& spec,
         const op::CarriedState& state) {
  const std::array inputs = {in.q, in.k, in.v, in.rates, in.strengths};
  const op::ScanInputs values{in.q.value, in.k.value, in.v.value, in.rates.value, in.strengths.value};
  Tensor y;
  if (!tape.recall({&y})) {
    y = tape.backend().empty_like(in.v.value);
    tape.backend().run(op::Scan{values, segments.ids, spec, state, y, segments.forks});
    tape.remember({y});
  }
  const bool tracked = std::ranges::any_of(inputs, [&](const Var& input) { return tape.tracks(input); });
  return tape.record(y, tracked, [=](Backend& backend, const Tensor& dy) {
    std::array<Tensor, 5> grads;
    for (size_t i = 0; i < grads.size(); ++i) grads[i] = backend.empty_like(inputs[i].value);
    backend.run(op::ScanBackward{
        values, segments.ids, dy, spec, {grads[0], grads[1], grads[2], grads[3], grads[4]}, segments.forks});
    for (size_t i = 0; i < grads.size(); ++i) {
      if (inputs[i].grad) inputs[i].grad->add(backend, grads[i]);
    }
  });
}

}  // namespace shoal::ops
