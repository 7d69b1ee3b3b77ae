#include "shoal/ops/adapters.h"

namespace shoal::ops {

Var add_scaled(Tape& tape, const Var& a, const Var& b, float scale, const op::AdapterRows& rows) {
  const Tensor y = tape.backend().empty_like(a.value ? a.value : b.value);
  tape.backend().run(op::AddScaled{a.value, b.value, scale, rows, y});
  return tape.record(y, tape.tracks(a) || tape.tracks(b),
                     [scale, da = a.grad, db = b.grad](Backend& backend, const Tensor& dy) {
                       if (da) da->add(backend, dy);
                       if (!db) return;
                       const Tensor scaled = backend.empty_like(dy);
                       backend.run(op::AddScaled{.b = dy, .scale = scale, .y = scaled});
                       db->add(backend, scaled);
                     });
}

Var rescale(Tape& tape, const Var& x, const Var& magnitudes, const Tensor& squared_norms, const Tensor& bias,
            const op::AdapterRows& rows) {
  const op::Magnitudes columns{magnitudes.value, squared_norms, bias};
  const Tensor y = tape.backend().empty_like(x.value);
  tape.backend().run(op::Rescale{x.value, columns, rows, y});
  return tape.record(y, tape.tracks(x) || tape.tracks(magnitudes),
                     [x, columns, magnitudes](Backend& backend, const Tensor& dy) {
                       const Tensor dx = backend.empty_like(dy);
                       backend.run(op::RescaleBackward{x.value, columns, dy, dx, magnitudes.accumulator()});
                       if (x.grad) x.grad->add(backend, dx);
                     });
}

}  // namespace shoal::ops
