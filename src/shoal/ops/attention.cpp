#include "shoal/ops/attention.h"

#include "shoal/ops/adapters.h"
#include "shoal/ops/basic.h"

namespace shoal::ops {
namespace {

// Each sink's weight, times how much the loss would gain from scaling the head's output down.
Tensor sinks_gradient(Backend& backend, const Tensor& sinks, const Tensor& y, const Tensor& log_sums,
                      const Tensor& dy) {
  Tape plain(backend, Tape::Mode::forward_only);
  const Tensor along = backend.empty_like(sinks);
  backend.run(op::FactorGradient{y, dy, along});
  return activation(plain, op::Nonlinearity::exp, add_scaled(plain, {sinks}, {log_sums}, -1, {}),
                    add_scaled(plain, {}, {along}, -1, {}))
      .value;
}

}  // namespace

void add_sinks(Backend& backend, const Tensor& sinks, Tensor& y, Tensor& log_sums) {
  Tape plain(backend, Tape::Mode::forward_only);
  const Var lead = add_scaled(plain, {log_sums}, {sinks}, -1, {});
  y = multiply(plain, {y}, activation(plain, op::Nonlinearity::sigmoid, lead)).value;
  log_sums = add(plain, {sinks}, activation(plain, op::Nonlinearity::softplus, lead)).value;
}

Var rotary(Tape& tape, const Var& x, const Tensor& table, bool interleaved) {
  const auto turn = [table, interleaved](Backend& backend, const Tensor& from, bool inverse) {
    Tensor to = backend.empty_like(from);
    backend.run(op::Rotary{from, table, inverse, to, interleaved});
    return to;
  };
  return tape.record(
      turn(tape.backend(), x.value, false), tape.tracks(x),
      [turn, dx = x.grad](Backend& backend, const Tensor& dy) { dx->add(backend, turn(backend, dy, true)); });
}

// With sinks in y and log_sums, the other gradients are computed as if there were none.
Var attention(Tape& tape, const AttentionInputs& in, const Segments& segments,
              const op::AttentionSpec& spec) {
  Tensor y;
  Tensor log_sums;
  if (!tape.recall({&y, &log_sums})) {
    y = tape.backend().empty_like(in.q.value);
    log_sums = tape.backend().empty(DType::f32, {y.rows(), y.columns() / spec.head_dim});
    tape.backend().run(
        op::Attention{in.q.value, in.k.value, in.v.value, segments.ids, spec, y, log_sums, segments.forks});
    if (in.sinks.value) add_sinks(tape.backend(), in.sinks.value, y, log_sums);
    tape.remember({y, log_sums});
  }
  const bool tracked = tape.tracks(in.q) || tape.tracks(in.k) || tape.tracks(in.v) || tape.tracks(in.sinks);
  return tape.record(y, tracked, [=](Backend& backend, const Tensor& dy) {
    const auto& [q, k, v, sinks] = in;
    const Tensor dq = backend.empty_like(q.value);
    const Tensor dk = backend.empty_like(k.value);
    const Tensor dv = backend.empty_like(v.value);
    backend.run(op::AttentionBackward{q.value, k.value, v.value, segments.ids, y, log_sums, dy, spec, dq, dk,
                                      dv, segments.forks});
    if (q.grad) q.grad->add(backend, dq);
    if (k.grad) k.grad->add(backend, dk);
    if (v.grad) v.grad->add(backend, dv);
    if (sinks.grad) sinks.grad->add(backend, sinks_gradient(backend, sinks.value, y, log_sums, dy));
  });
}

}  // namespace shoal::ops
