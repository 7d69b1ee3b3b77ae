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

Var multiply(Tape& tape, const Var& x, const Var& factors) {
  const auto times = [by = factors.value](Backend& backend, const Tensor& from) {
    Tensor to = backend.empty_like(from);
    backend.run(op::Multiply{from, by, to});
    return to;
  };
  return tape.record(times(tape.backend(), x.value), tape.tracks(x) || tape.tracks(factors),
                     [times, dx = x.grad, factors, kept = factors.grad ? x.value : Tensor{}](
                         Backend& backend, const Tensor& dy) {
                       if (dx) dx->add(backend, times(backend, dy));
                       if (!factors.grad) return;
                       const Tensor dfactors = backend.empty(DType::f32, factors.value.shape());
                       backend.run(op::FactorGradient{kept, dy, dfactors});
                       factors.grad->add(backend, dfactors);
                     });
}

std::vector<Var> split_columns(Tape& tape, const Var& whole, const std::vector<int64_t>& widths,
                               int64_t runs) {
  const DType dtype = whole.value.dtype();
  const Shape shape = whole.value.shape();
  op::SplitColumns split{.whole = whole.value, .runs = runs};
  for (const int64_t width : widths)
    split.parts.push_back(tape.backend().empty(dtype, {shape[0], runs * width}));
  tape.backend().run(split);

  // The parts' gradients are joined once, by the first of their steps to run, when all have arrived.
  const auto pending = std::make_shared<std::vector<std::weak_ptr<Gradient>>>();
  const auto join = [=, dwhole = whole.grad](Backend& backend, const Tensor& /*dy*/) {
    if (pending->empty()) return;
    op::JoinColumns joined{.whole = backend.empty(dtype, shape), .runs = runs};
    for (const std::weak_ptr<Gradient>& part : std::exchange(*pending, {})) {
      const std::shared_ptr<Gradient> grad = part.lock();
      joined.parts.push_back(grad && grad->sum()
                                 ? grad->sum()
                                 : backend.zeros(dtype, {shape[0], runs * widths[joined.parts.size()]}));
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

std::vector<Var> split_columns(Tape& tape, const Var& whole, int64_t parts) {
  return split_columns(tape, whole, std::vector(parts, whole.value.columns() / parts));
}

Var join_columns(Tape& tape, const std::vector<Var>& parts, int64_t runs) {
  const DType dtype = parts[0].value.dtype();
  op::JoinColumns join{.runs = runs};
  std::vector<std::pair<std::shared_ptr<Gradient>, Shape>> grads;
  int64_t width = 0;
  bool tracked = false;
  for (const Var& part : parts) {
    join.parts.push_back(part.value);
    grads.emplace_back(part.grad, part.value.shape());
    width += part.value.columns();
    tracked = tracked || tape.tracks(part);
  }
  join.whole = tape.backend().empty(dtype, {parts[0].value.rows(), width});
  tape.backend().run(join);
  return tape.record(join.whole, tracked, [=](Backend& backend, const Tensor& dy) {
    op::SplitColumns split{.whole = dy, .runs = runs};
    for (const auto& [grad, shape] : grads) split.parts.push_back(backend.empty(dtype, shape));
    backend.run(split);
    for (size_t i = 0; i < grads.size(); ++i) {
      if (grads[i].first) grads[i].first->add(backend, split.parts[i]);
    }
  });
}

Var add_to_rows(Tape& tape, const Var& x, const Var& vector) {
  return add(tape, multiply(tape, filled(tape, x.value.shape(), 1), vector), x);
}

Var reshaped(Tape& tape, const Var& x, const Shape& shape) {
  const auto copied = [](Backend& backend, const Tensor& from, const Shape& as) {
    Tensor to = backend.empty(from.dtype(), as);
    backend.run(op::Add{from, {}, to});
    return to;
  };
  return tape.record(copied(tape.backend(), x.value, shape), tape.tracks(x),
                     [copied, dx = x.grad, before = x.value.shape()](Backend& backend, const Tensor& dy) {
                       dx->add(backend, copied(backend, dy, before));
                     });
}

Var filled(Tape& tape, const Shape& shape, float value) {
  const Tensor y = tape.backend().empty(DType::f32, shape);
  tape.backend().run(op::Fill{.mean = value, .y = y});
  return {y};
}

Var dropout(Tape& tape, const Var& x, const Tensor& token_keys, uint64_t site, float rate,
            int64_t first_column) {
  const auto drop = [=](Backend& backend, const Tensor& from) {
    Tensor to = backend.empty_like(from);
    backend.run(op::Dropout{from, token_keys, site, rate, to, first_column});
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

Var activation(Tape& tape, op::Nonlinearity function, const Var& x, const Var& up, op::ClampedGate clamp) {
  const Tensor y = tape.backend().empty_like(x.value);
  tape.backend().run(op::Activation{x.value, up.value, function, y, clamp});
  return tape.record(y, tape.tracks(x) || tape.tracks(up), [=](Backend& backend, const Tensor& dy) {
    const Tensor dx = backend.empty_like(dy);
    const Tensor dup = up.value ? backend.empty_like(dy) : Tensor{};
    backend.run(op::ActivationBackward{x.value, up.value, dy, function, dx, dup, clamp});
    if (x.grad) x.grad->add(backend, dx);
    if (up.grad) up.grad->add(backend, dup);
  });
}

}  // namespace shoal::ops
