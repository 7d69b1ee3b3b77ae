#include "shoal/ops/basic.h"

#include "shoal/base/error.h"

namespace shoal::ops {

Var add(Tape& tape, const Var& a, const Var& b) {
  if (a.value.shape() != b.value.shape()) {
    fail("add: shapes {} and {} differ", to_string(a.value.shape()), to_string(b.value.shape()));
  }
  const Tensor y = tape.backend().empty_like(a.value);
  tape.backend().run(op::Add{a.value, b.value, y});
  return tape.record(y, tape.tracks(a) || tape.tracks(b),
                     [da = a.grad, db = b.grad](Backend& backend, const Tensor& dy) {
                       if (da) da->add(backend, dy);
                       if (db) db->add(backend, dy);
                     });
}

Var take_rows(Tape& tape, const Var& table, const Tensor& ids, DType dtype) {
  Shape shape = table.value.shape();
  shape.front() = ids.size();
  const Tensor y = tape.backend().empty(dtype, shape);
  tape.backend().run(op::TakeRows{table.value, ids, y});
  return tape.record(y, tape.tracks(table), [ids, dtable = table.grad](Backend& backend, const Tensor& dy) {
    backend.run(op::TakeRowsBackward{ids, dy, dtable->destination(backend)});
  });
}

std::vector<Var> split_columns(Tape& tape, const Var& whole, int64_t parts) {
  const DType dtype = whole.value.dtype();
  const Shape shape = {whole.value.rows(), whole.value.columns() / parts};
  op::SplitColumns split{whole.value};
  for (int64_t i = 0; i < parts; ++i) split.parts.push_back(tape.backend().empty(dtype, shape));
  tape.backend().run(split);

  // The parts' gradients are joined once, by the first of their steps to run, when all have arrived.
  const auto pending = std::make_shared<std::vector<std::weak_ptr<Gradient>>>();
  const auto join = [pending, dtype, shape, dwhole = whole.grad](Backend& backend, const Tensor& /*dy*/) {
    if (pending->empty()) return;
    op::JoinColumns joined{.whole = backend.empty(dtype, {shape[0], shape[1] * std::ssize(*pending)})};
    for (const std::weak_ptr<Gradient>& part : std::exchange(*pending, {})) {
      const std::shared_ptr<Gradient> grad = part.lock();
      joined.parts.push_back(grad && grad->sum() ? grad->sum() : backend.zeros(dtype, shape));
    }
    backend.run(joined);
    dwhole->add(backend, joined.whole);
  };
  std::vector<Var> results;
  for (const Tensor& part : split.parts) {
    results.push_back(tape.record(part, tape.tracks(whole), join));
    pending->push_back(results.back().grad);
  }
  return results;
}

Var join_columns(Tape& tape, const std::vector<Var>& parts) {
  const DType dtype = parts[0].value.dtype();
  const Shape shape = parts[0].value.shape();
  op::JoinColumns join{.whole = tape.backend().empty(dtype, {shape[0], shape[1] * std::ssize(parts)})};
  std::vector<std::shared_ptr<Gradient>> grads;
  for (const Var& part : parts) {
    join.parts.push_back(part.value);
    grads.push_back(part.grad);
  }
  tape.backend().run(join);
  return tape.record(join.whole, tape.tracks(parts[0]), [=](Backend& backend, const Tensor& dy) {
    op::SplitColumns split{dy};
    for (size_t i = 0; i < grads.size(); ++i) split.parts.push_back(backend.empty(dtype, shape));
    backend.run(split);
    for (size_t i = 0; i < grads.size(); ++i) grads[i]->add(backend, split.parts[i]);
  });
}

Var dropout(Tape& tape, const Var& x, const Tensor& token_keys, uint64_t site, float rate) {
  const auto drop = [=](Backend& backend, const Tensor& from) {
    Tensor to = backend.empty_like(from);
    backend.run(op::Dropout{from, token_keys, site, rate, to});
    return to;
  };
  return tape.record(
      drop(tape.backend(), x.value), tape.tracks(x),
      [drop, dx = x.grad](Backend& backend, const Tensor& dy) { dx->add(backend, drop(backend, dy)); });
}

Var norm(Tape& tape, const Var& x, const NormWeights& weights, DType dtype) {
  const Tensor y = tape.backend().empty(dtype, x.value.shape());
  tape.backend().run(
      op::Norm{x.value, weights.weight.value, weights.bias.value, weights.epsilon, weights.centered, y});
  const bool tracked = tape.tracks(x) || tape.tracks(weights.weight) || tape.tracks(weights.bias);
  return tape.record(y, tracked, [x, weights](Backend& backend, const Tensor& dy) {
    backend.run(
        op::NormBackward{.x = x.value,
                         .weight = weights.weight.value,
                         .dy = dy,
                         .epsilon = weights.epsilon,
                         .centered = weights.centered,
                         .dx = x.grad ? x.grad->destination(backend) : op::Grad{backend.empty_like(x.value)},
                         .dweight = weights.weight.accumulator(),
                         .dbias = weights.bias.accumulator()});
  });
}

Var activation(Tape& tape, op::Nonlinearity function, const Var& x, const Var& up) {
  const Tensor y = tape.backend().empty_like(x.value);
  tape.backend().run(op::Activation{x.value, up.value, function, y});
  return tape.record(y, tape.tracks(x) || tape.tracks(up), [=](Backend& backend, const Tensor& dy) {
    const Tensor dx = backend.empty_like(dy);
    const Tensor dup = up.value ? backend.empty_like(dy) : Tensor{};
    backend.run(op::ActivationBackward{x.value, up.value, dy, function, dx, dup});
    if (x.grad) x.grad->add(backend, dx);
    if (up.grad) up.grad->add(backend, dup);
  });
}

}  // namespace shoal::ops
