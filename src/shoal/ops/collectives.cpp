#include "shoal/ops/collectives.h"

#include "shoal/ops/basic.h"

namespace shoal::ops {
namespace {

// Turns a matrix whose rows are split over a group into one whose columns are, in whole units, and back.
class Turn {
 public:
  Turn(const Group& group, const Tensor& by_rows, int64_t units)
      : group_(group), by_rows_shape_(by_rows.shape()) {
    const int64_t rows = by_rows.rows();
    const auto columns_of = [&, unit = by_rows.columns() / units](int member) {
      const Range share = even_share(units, group.size(), member);
      return Range{share.first * unit, share.count * unit};
    };
    by_columns_shape_ = {rows * group.size(), columns_of(group.index()).count};
    for (int member = 0; member < group.size(); ++member) {
      in_rows_.push_back({{0, rows}, columns_of(member)});
      in_columns_.push_back({{member * rows, rows}, {0, by_columns_shape_[1]}});
    }
  }

  Tensor to_columns(Backend& backend, const Tensor& x) const {
    Tensor y = backend.empty(x.dtype(), by_columns_shape_);
    backend.run(op::Exchange{group_, x, in_rows_, in_columns_, y});
    return y;
  }

  Tensor to_rows(Backend& backend, const Tensor& x) const {
    Tensor y = backend.empty(x.dtype(), by_rows_shape_);
    backend.run(op::Exchange{group_, x, in_columns_, in_rows_, y});
    return y;
  }

  Var to_columns(Tape& tape, const Var& x) const {
    return tape.record(to_columns(tape.backend(), x.value), tape.tracks(x),
                       [*this, dx = x.grad](Backend& on, const Tensor& dy) { dx->add(on, to_rows(on, dy)); });
  }

  Var to_rows(Tape& tape, const Var& x) const {
    return tape.record(
        to_rows(tape.backend(), x.value), tape.tracks(x),
        [*this, dx = x.grad](Backend& on, const Tensor& dy) { dx->add(on, to_columns(on, dy)); });
  }

 private:
  Group group_;
  Shape by_rows_shape_, by_columns_shape_;
  std::vector<op::Patch> in_rows_, in_columns_;
};

Tensor move_expert_rows(Backend& backend, const op::ExpertTraffic& traffic, const Tensor& x, bool returning,
                        Tensor y) {
  backend.run(op::MoveExpertRows{traffic, x, returning, y});
  return y;
}

Var moved_expert_rows(Tape& tape, const op::ExpertTraffic& traffic, const Var& x, bool returning, Tensor y) {
  return tape.record(
      move_expert_rows(tape.backend(), traffic, x.value, returning, std::move(y)), tape.tracks(x),
      [=, shape = x.value.shape(), dx = x.grad](Backend& on, const Tensor& dy) {
        dx->add(on, move_expert_rows(on, traffic, dy, !returning, on.empty(dy.dtype(), shape)));
      });
}

}  // namespace

Var sum_over(Tape& tape, const Group& group, const Var& x) {
  if (group.size() == 1) return x;
  // A copy, since a product may be kept for a second run.
  const Tensor y = tape.backend().copy(x.value);
  tape.backend().run(op::AllReduce{group, {y}});
  return tape.record(y, tape.tracks(x),
                     [dx = x.grad](Backend& backend, const Tensor& dy) { dx->add(backend, dy); });
}

Var fan_out(Tape& tape, const Group& group, const Var& x) {
  if (group.size() == 1) return x;
  return tape.record(x.value, tape.tracks(x), [group, dx = x.grad](Backend& backend, const Tensor& dy) {
    const Tensor sum = backend.copy(dy);
    backend.run(op::AllReduce{group, {sum}});
    dx->add(backend, sum);
  });
}

Tensor gather_rows(Backend& backend, const Group& group, const Tensor& x) {
  if (group.size() == 1) return x;
  Tensor y = backend.empty(x.dtype(), {x.rows() * group.size(), x.columns()});
  backend.run(op::AllGather{group, {{x, y, group.size()}}});
  return y;
}

Tensor gather_columns(Backend& backend, const Group& group, const Tensor& x,
                      const std::vector<Range>& columns) {
  if (group.size() == 1) return x;
  op::Exchange exchange{group, x, std::vector(group.size(), op::whole_patch(x))};
  for (const Range& range : columns) exchange.received.push_back({{0, x.rows()}, range});
  exchange.y = backend.empty(x.dtype(), {x.rows(), columns.back().end()});
  backend.run(exchange);
  return exchange.y;
}

Var gather_columns(Tape& tape, const Group& group, const Var& x, const std::vector<Range>& columns) {
  const Var whole =
      tape.record(gather_columns(tape.backend(), group, x.value, columns), tape.tracks(x),
                  [own = columns[group.index()], dx = x.grad](Backend& backend, const Tensor& dy) {
                    const Tensor part = backend.empty(dy.dtype(), {dy.rows(), own.count});
                    backend.run(op::Exchange{{}, dy, {{{0, dy.rows()}, own}}, {op::whole_patch(part)}, part});
                    dx->add(backend, part);
                  });
  return fan_out(tape, group, whole);
}

Var attention_over(Tape& tape, const Group& group, const AttentionInputs& in, const Segments& segments,
                   const op::AttentionSpec& spec) {
  if (group.size() == 1) return attention(tape, in, segments, spec);
  const int64_t kv_heads = in.k.value.columns() / spec.head_dim;
  const auto own_heads = [&](const Var& x) {
    return x.value ? Turn(group, x.value, kv_heads).to_columns(tape, x) : x;
  };
  const AttentionInputs own{own_heads(in.q), own_heads(in.k), own_heads(in.v), own_heads(in.sinks)};
  const Turn queries(group, in.q.value, kv_heads);
  if (own.q.value.size() > 0) return queries.to_rows(tape, attention(tape, own, segments, spec));
  // A member without heads must still take part in the backward pass's exchanges.
  const Var all = add(tape, own.q, add(tape, own.k, own.v));
  return queries.to_rows(tape, own.sinks.value ? add(tape, all, own.sinks) : all);
}

op::ExpertTraffic count_expert_rows(Backend& backend, const Group& group, std::vector<Range> experts,
                                    const Tensor& offsets) {
  const int64_t own = experts[group.index()].count;
  op::ExpertTraffic traffic{group, std::move(experts), offsets,
                            backend.empty(DType::i32, {group.size(), own}),
                            backend.empty(DType::i32, {own + 1})};
  backend.run(op::CountExpertRows{traffic});
  return traffic;
}

Var to_experts(Tape& tape, const op::ExpertTraffic& traffic, const Var& sorted) {
  Shape shape = sorted.value.shape();
  shape[0] = shape[0] * traffic.counts.size() / traffic.experts.back().end();
  return moved_expert_rows(tape, traffic, sorted, false,
                           tape.backend().empty_rows(sorted.value.dtype(), shape, traffic.own_offsets));
}

Var from_experts(Tape& tape, const op::ExpertTraffic& traffic, const Var& results, int64_t rows) {
  return moved_expert_rows(tape, traffic, results, true,
                           tape.backend().empty(results.value.dtype(), {rows, results.value.columns()}));
}

}  // namespace shoal::ops
