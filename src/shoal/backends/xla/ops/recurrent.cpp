// Recurrent layers, on each device's own examples. In serving, a state may be stored after any token, so
// there they are loops over tokens.
#include "shoal/backends/xla/ops/chunked_scan.h"
#include "shoal/backends/xla/ops/lower.h"
#include "shoal/backends/xla/ops/segments.h"

namespace shoal::xla {
namespace {

Value token_row(Value x, Value token) { return slice_at(x, 0, token, 1); }

// Tokens lie along the mesh as a batch's do; but in serving, where sequences share the pool, all have them
// all.
Spec recurrent_spec(Lowering& l, const Tensor& segments, const op::CarriedState& state) {
  return state.pool ? Spec{} : Spec{l.axes_for_tokens(segments.size())};
}

// Steps through the tokens with a state of `dims`. `step` gives the next state and a row of y. `inputs` begin
// with the segments.
void run_recurrence(Lowering& l, std::vector<Split> inputs, const op::CarriedState& carried,
                    const Shape& dims, const Tensor& y,
                    const std::function<Values(const Values& in, Value token, Value state)>& step) {
  const size_t own = inputs.size();
  inputs.insert(inputs.end(), {{l.read(carried.pool)}, {l.read(carried.loads)}, {l.read(carried.stores)}});
  const Values out = l.per_device(inputs, std::vector<Spec>(2), [&](const Values& in) {
    const int64_t tokens = in[0].size();
    const Value starts = starts_run(in[0]);
    Values state = {full(l, Type::f32, dims, 0), full(l, Type::f32, {tokens, y.columns()}, 0),
                    reshape(in[own], {in[own].dim(0), -1})};
    state = repeat(full(l, Type::i32, {}, static_cast<double>(tokens)), tokens, state,
                   [&](Value token, const Values& now) {
                     const Value loaded = reshape(take_or(now[2], token_row(in[own + 1], token)), dims);
                     const Values next = step(in, token, where(token_row(starts, token), loaded, now[0]));
                     return Values{next[0], replace_at(now[1], 0, token, reshape(next[1], {1, -1})),
                                   put(now[2], token_row(in[own + 2], token), reshape(next[0], {1, -1}))};
                   });
    return Values{where(column(differs(in[0], 0)), state[1], 0), state[2]};
  });
  l.write(y, out[0]);
  l.write(carried.pool, out[1]);
}

// x from `distance` tokens before, or after if that is negative, and zeros past the segment's ends.
Value shifted(Value x, Value segments, int64_t distance) {
  const auto moved = [&](Value value, double outside) {
    return slice(pad(value, 0, std::max<int64_t>(distance, 0), std::max<int64_t>(-distance, 0), outside), 0,
                 std::max<int64_t>(-distance, 0), value.dim(0));
  };
  const Value starts = run_starts(segments);
  return where(column(equal(moved(starts, -1), starts) & differs(segments, 0)), moved(x, 0), 0);
}

Value tap_rows(Lowering& l, const Tensor& weight) {
  return transpose(reshape(l.read_f32(weight), {weight.shape()[0], -1}), {1, 0});
}

// As chunked_scan takes them.
std::vector<Split> scan_inputs(Lowering& l, const op::ScanInputs& in, const Tensor& segments,
                               const op::ScanSpec& spec, const Spec& tokens) {
  const int64_t rows = in.v.rows();
  const int64_t heads = in.rates.columns();
  std::vector<Split> inputs = {{l.read(segments), tokens}};
  for (const Tensor& keys : {in.q, in.k}) {
    const Value own = reshape(l.read_f32(keys), {rows, -1, 1, spec.key_dim});
    inputs.push_back(
        {reshape(broadcast(own, {rows, own.dim(1), heads / own.dim(1), spec.key_dim}), {rows, heads, -1}),
         tokens});
  }
  for (const Tensor& tensor : {in.v, in.rates, in.strengths})
    inputs.push_back({reshape(l.read_f32(tensor), {rows, heads, -1}), tokens});
  return inputs;
}

// The state is [heads, key_dim, value_dim].
Values scan_step(const Values& in, Value token, Value state, bool corrects) {
  const auto down = [&](size_t i) { return reshape(token_row(in[i], token), {state.dim(0), -1, 1}); };
  const Value v = reshape(token_row(in[3], token), {state.dim(0), 1, -1});
  const Value decayed = exp(0 - down(4)) * state;
  const Value after = decayed + down(2) * (down(5) * (corrects ? v - sum(down(2) * decayed, 1) : v));
  return {after, sum(down(1) * after, 1)};
}

}  // namespace

void lower(Lowering& l, const op::CausalConv& op) {
  const Spec tokens = recurrent_spec(l, op.segments, op.state);
  const int64_t taps = op.weight.shape()[2];
  const Value bias = op.bias ? l.read_f32(op.bias) : full(l, Type::f32, {op.x.columns()}, 0);
  const std::vector<Split> inputs = {
      {l.read(op.segments), tokens}, {l.read_f32(op.x), tokens}, {tap_rows(l, op.weight)}, {bias}};
  if (op.state.pool) {
    run_recurrence(l, inputs, op.state, {taps - 1, op.x.columns()}, op.y,
                   [&](const Values& in, Value token, Value past) {
                     const Value window = concatenate({past, token_row(in[1], token)}, 0);
                     return Values{slice(window, 0, 1, taps - 1), sum(window * in[2], 0) + in[3]};
                   });
    return;
  }
  l.write(op.y, l.per_device(inputs, {tokens}, [&](const Values& in) {
    Value y = where(column(differs(in[0], 0)), in[3], 0);
    for (int64_t tap = 0; tap < taps; ++tap)
      y = y + shifted(in[1], in[0], taps - 1 - tap) * slice(in[2], 0, tap, 1);
    return Values{y};
  })[0]);
}

void lower(Lowering& l, const op::CausalConvBackward& op) {
  const Spec tokens = recurrent_spec(l, op.segments, {});
  const int64_t taps = op.weight.shape()[2];
  const Body backward = [&](const Values& in) {
    Value dx = full_like(in[1], 0);
    Values dweights;
    for (int64_t tap = 0; tap < taps; ++tap) {
      dx = dx + shifted(in[3], in[0], tap + 1 - taps) * slice(in[2], 0, tap, 1);
      dweights.push_back(sum(shifted(in[3], in[0], 0) * shifted(in[1], in[0], taps - 1 - tap), 0));
    }
    return Values{dx, l.all_reduce(Fold::sum, transpose(concatenate(dweights, 0), {1, 0}), tokens[0]),
                  l.all_reduce(Fold::sum, sum(shifted(in[3], in[0], 0), 0), tokens[0])};
  };
  const Values out = l.per_device({{l.read(op.segments), tokens},
                                   {l.read_f32(op.x), tokens},
                                   {tap_rows(l, op.weight)},
                                   {l.read_f32(op.dy), tokens}},
                                  {tokens, {}, {}}, backward);
  l.write(op.dx, out[0]);
  if (op.dweight) l.add_to(op.dweight, out[1]);
  if (op.dbias) l.add_to(op.dbias, out[2]);
}

void lower(Lowering& l, const op::Scan& op) {
  const Spec tokens = recurrent_spec(l, op.segments, op.state);
  const std::vector<Split> inputs = scan_inputs(l, op.in, op.segments, op.spec, tokens);
  if (!op.state.pool) {
    l.write(op.y, l.per_device(inputs, {tokens}, [&](const Values& in) {
      return Values{chunked_scan(in, op.spec.corrects)};
    })[0]);
    return;
  }
  const int64_t heads = op.in.rates.columns();
  run_recurrence(l, inputs, op.state, {heads, op.spec.key_dim, op.in.v.columns() / heads}, op.y,
                 [&](const Values& in, Value token, Value state) {
                   return scan_step(in, token, state, op.spec.corrects);
                 });
}

void lower(Lowering& l, const op::ScanBackward& op) {
  const Spec tokens = recurrent_spec(l, op.segments, {});
  std::vector<Split> inputs = scan_inputs(l, op.in, op.segments, op.spec, tokens);
  inputs.push_back({reshape(l.read_f32(op.dy), {op.dy.rows(), op.in.rates.columns(), -1}), tokens});
  const Values out = l.per_device(inputs, std::vector(5, tokens), [&](const Values& in) {
    return chunked_scan_backward(in, in[6], op.spec.corrects);
  });
  const Shape by_key_head = {op.dy.rows(), op.in.k.columns() / op.spec.key_dim, -1, op.spec.key_dim};
  l.write(op.din.q, sum(reshape(out[0], by_key_head), 2));
  l.write(op.din.k, sum(reshape(out[1], by_key_head), 2));
  l.write(op.din.v, out[2]);
  l.write(op.din.rates, out[3]);
  l.write(op.din.strengths, out[4]);
}

}  // namespace shoal::xla
