#include "shoal/ops/attention.h"

namespace shoal::ops {

Var rotary(Tape& tape, const Var& x, const Tensor& table) {
  const auto turn = [table](Backend& backend, const Tensor& from, bool inverse) {
    Tensor to = backend.empty_like(from);
    backend.run(op::Rotary{from, table, inverse, to});
    return to;
  };
  return tape.record(
      turn(tape.backend(), x.value, false), tape.tracks(x),
      [turn, dx = x.grad](Backend& backend, const Tensor& dy) { dx->add(backend, turn(backend, dy, true)); });
}

Var attention(Tape& tape, const Var& q, const Var& k, const Var& v, const Tensor& segments,
              const op::AttentionSpec& spec) {
  Tensor y;
  Tensor log_sums;
  if (!tape.recall({&y, &log_sums})) {
    y = tape.backend().empty_like(q.value);
    log_sums = tape.backend().empty(DType::f32, {y.rows(), y.columns() / spec.head_dim});
    tape.backend().run(op::Attention{q.value, k.value, v.value, segments, spec, y, log_sums});
    tape.remember({y, log_sums});
  }
  return tape.record(
      y, tape.tracks(q) || tape.tracks(k) || tape.tracks(v), [=](Backend& backend, const Tensor& dy) {
        const Tensor dq = backend.empty_like(q.value);
        const Tensor dk = backend.empty_like(k.value);
        const Tensor dv = backend.empty_like(v.value);
        backend.run(
            op::AttentionBackward{q.value, k.value, v.value, segments, y, log_sums, dy, spec, dq, dk, dv});
        if (q.grad) q.grad->add(backend, dq);
        if (k.grad) k.grad->add(backend, dk);
        if (v.grad) v.grad->add(backend, dv);
      });
}

}  // namespace shoal::ops
