#include "shoal/backends/xla/ops/dispatch.h"
#include "shoal/backends/xla/ops/lower.h"
#include "shoal/backends/xla/ops/quantized.h"

namespace shoal::xla {

void lower(Lowering& l, const op::TakeRows& op) {
  if (op.ids.size() == 0) return;
  const Value ids = flat(l.read(op.ids));
  const Value table = l.read(op.table);
  if (l.has_local_ids(op.ids)) {
    const Body take_own = [](const Values& in) { return Values{take_or(in[0], in[1])}; };
    l.write(op.y, l.per_device({{table, shared_tokens()}, {ids, own_rows()}}, {own_rows()}, take_own)[0]);
  } else if (is_quantized(op.table.dtype())) {
    const Value rows = dequantized(take(table, ids), op.table.dtype(), op.table.columns());
    l.write(op.y, l.by_token(where(column(ids) >= 0, rows, 0)));
  } else if (table.rank() != 2) {
    l.write(op.y, take_or(table, ids));
  } else {
    // Each device along `model` looks up the ids that fall among its own rows.
    const Axes split = l.model_on(op.table, 0, table.dim(0));
    const Spec tokens = {l.axes_for_tokens(ids.size())};
    const Body look_up = [&](const Values& in) {
      const int64_t rows = in[0].dim(0);
      const Value own = in[1] - l.piece_index(split) * rows;
      const Value found = take_or(in[0], where(own < rows, own, -1));
      return Values{l.all_reduce(Fold::sum, to(found, type_of(op.y.dtype())), split)};
    };
    l.write(op.y, l.per_device({{table, {split}}, {ids, tokens}}, {tokens}, look_up)[0]);
  }
}

void lower(Lowering& l, const op::TakeRowsBackward& op) {
  const Value ids = flat(l.read(op.ids));
  const Value dy = l.read(op.dy);
  const Tensor& dtable = op.dtable.tensor;
  const bool is_dispatch = l.has_local_ids(op.ids);
  const Spec split = is_dispatch ? shared_tokens() : Spec{l.model_on(dtable, 0, dtable.rows())};
  const Axes tokens = l.axes_for_tokens(ids.size());
  const Spec summed = is_dispatch ? split : l.summed_spec(dtable, split, tokens);
  const Body add_up = [&](const Values& in) {
    const Value zeros = full(l, Type::f32, l.mesh().shard_shape(split, dtable.shape()), 0);
    const Value own = is_dispatch ? in[0] : in[0] - l.piece_index(split[0]) * zeros.dim(0);
    return Values{l.sum_gradient(put_sums(zeros, own, to_f32(in[1])), is_dispatch ? sharing_axes() : tokens,
                                 summed, dy.type())};
  };
  const Value sums = l.per_device({{ids, {tokens}}, {dy, {tokens}}}, {summed}, add_up)[0];
  l.write(op.dtable, is_dispatch ? l.by_token(sums) : sums);
}

void lower(Lowering& l, const op::PutRows& op) {
  l.write(op.table, put(l.read(op.table), flat(l.read(op.ids)), l.read(op.rows)));
}

void lower(Lowering& l, const op::SplitColumns& op) {
  const Value whole = reshape(l.read(op.whole), {op.whole.rows(), op.runs, -1});
  int64_t first = 0;
  for (const Tensor& part : op.parts) {
    l.write(part, slice(whole, 2, first, part.columns() / op.runs));
    first += part.columns() / op.runs;
  }
}

void lower(Lowering& l, const op::JoinColumns& op) {
  Values parts;
  for (const Tensor& part : op.parts)
    parts.push_back(reshape(to(l.read(part), type_of(op.whole.dtype())), {part.rows(), op.runs, -1}));
  l.write(op.whole, concatenate(parts, 2));
}

void lower(Lowering& l, const Recompute& op) { l.recompute_after(op.after); }

void lower(Lowering& l, const Relocate& op) { l.relocate(op.tensors, op.to_host); }

}  // namespace shoal::xla
