// Recurrent layers as loops over tokens, on each device's own examples.
#include <cmath>

#include "shoal/backends/xla/ops/lower.h"
#include "shoal/backends/xla/ops/segments.h"

namespace shoal::xla {
namespace {

using TokenStep = std::function<Values(Value token, const Values& state)>;

Values for_each_token(Builder& builder, int64_t count, const Values& state, const TokenStep& step) {
  return repeat(full(builder, Type::i32, {}, static_cast<double>(count)), count, state, step);
}

Value token_row(Value x, Value token) { return slice_at(x, 0, token, 1); }

// Tokens lie along the mesh as a batch's do; but in serving, where sequences share the pool, all have them
// all.
Spec recurrent_spec(Lowering& l, const Tensor& segments, const op::CarriedState& state) {
  return state.pool ? Spec{} : Spec{l.axes_for_tokens(segments.size())};
}

// Steps through the tokens with a state of `dims`, [1, ...]. `step` gives the next state and a row of y.
// `inputs` begin with the segments.
void run_recurrence(Lowering& l, std::vector<Split> inputs, const op::CarriedState& carried,
                    const Shape& dims, const Tensor& y,
                    const std::function<Values(const Values& in, Value token, Value state)>& step) {
  const size_t own = inputs.size();
  std::vector<Spec> specs = {inputs[0].spec};
  if (carried.pool) {
    inputs.insert(inputs.end(), {{l.read(carried.pool)}, {l.read(carried.loads)}, {l.read(carried.stores)}});
    specs.emplace_back();
  }
  const Values out = l.per_device(inputs, specs, [&](const Values& in) {
    const int64_t tokens = in[0].size();
    const Value starts = starts_run(in[0]);
    Values state = {full(l, Type::f32, dims, 0), full(l, Type::f32, {tokens, y.columns()}, 0)};
    if (carried.pool) state.push_back(reshape(in[own], {in[own].dim(0), -1}));
    state = for_each_token(l, tokens, state, [&](Value token, const Values& now) {
      const Value fresh =
          carried.pool ? reshape(take_or(now[2], token_row(in[own + 1], token)), dims) : full_like(now[0], 0);
      const Values next = step(in, token, where(token_row(starts, token), fresh, now[0]));
      Values result = {next[0], replace_at(now[1], 0, token, reshape(next[1], {1, -1}))};
      if (carried.pool)
        result.push_back(put(now[2], token_row(in[own + 2], token), reshape(next[0], {1, -1})));
      return result;
    });
    state[1] = where(column(differs(in[0], 0)), state[1], 0);
    return Values(state.begin() + 1, state.end());
  });
  l.write(y, out[0]);
  if (carried.pool) l.write(carried.pool, out[1]);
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

// Each is [T, heads, key_dim or 1, value_dim or 1], so that they broadcast against a state.
std::vector<Split> scan_inputs(Lowering& l, const op::ScanInputs& in, const op::ScanSpec& spec,
                               const Spec& tokens) {
  const int64_t rows = in.v.rows();
  const int64_t heads = in.rates.columns();
  const auto by_head = [&](const Tensor& keys) {
    const Value own = reshape(l.read_f32(keys), {rows, -1, 1, spec.key_dim});
    return reshape(broadcast(own, {rows, own.dim(1), heads / own.dim(1), spec.key_dim}),
                   {rows, heads, spec.key_dim, 1});
  };
  return {{by_head(in.q), tokens},
          {by_head(in.k), tokens},
          {reshape(l.read_f32(in.v), {rows, heads, 1, -1}), tokens},
          {reshape(exp(0 - l.read_f32(in.rates)), {rows, heads, 1, 1}), tokens},
          {reshape(l.read_f32(in.strengths), {rows, heads, 1, 1}), tokens}};
}

// `in` is the segments, then scan_inputs.
struct ScanStep {
  ScanStep(const Values& in, Value token, Value before, bool corrects)
      : q(token_row(in[1], token)),
        k(token_row(in[2], token)),
        decay(token_row(in[4], token)),
        strength(token_row(in[5], token)),
        decayed(decay * before),
        error(corrects ? token_row(in[3], token) - sum(k * decayed, 2) : token_row(in[3], token)),
        after(decayed + k * (strength * error)) {}

  Value q, k, decay, strength, decayed, error, after;
};

// The gradients of scan_inputs, with the rates' in place of the decays'. `in` ends with dy.
Values scan_gradients(Lowering& l, Values in, bool corrects) {
  const int64_t tokens = in[0].size();
  const auto chunk = static_cast<int64_t>(std::ceil(std::sqrt(tokens)));
  const int64_t chunks = pieces_in(tokens, chunk);
  const Value is_real = reshape(differs(in[0], 0), {tokens, 1, 1, 1});
  // A decay of 0 starts a segment, and cuts the gradient off there.
  in[4] = where(reshape(starts_run(in[0]), is_real.dims()), 0, in[4]);
  for (size_t i = 1; i < in.size(); ++i) in[i] = pad(where(is_real, in[i], 0), 0, 0, chunks * chunk - tokens);
  const auto states = [&](int64_t count) {
    return full(l, Type::f32, {count, in[2].dim(1), in[2].dim(2), in[3].dim(3)}, 0);
  };
  const auto keeping = [&](int64_t count, Value start, const std::function<Value(Value, Value)>& advance) {
    return for_each_token(l, count, {start, states(count)}, [&](Value i, const Values& now) {
      return Values{advance(i, now[0]), replace_at(now[1], 0, i, now[0])};
    });
  };
  const auto through_chunk = [&](Value piece, Value start) {
    return keeping(chunk, start, [&](Value i, Value state) {
      return ScanStep(in, piece * chunk + i, state, corrects).after;
    });
  };
  const Value starts =
      keeping(chunks, states(1), [&](Value piece, Value state) { return through_chunk(piece, state)[0]; })[1];

  Values state = {states(1)};
  for (size_t i = 1; i <= 5; ++i) state.push_back(full_like(in[i], 0));
  state = for_each_token(l, chunks, state, [&](Value done, const Values& outer) {
    const Value piece = (chunks - 1) - done;
    const Value before = through_chunk(piece, token_row(starts, piece))[1];
    return for_each_token(l, chunk, outer, [&](Value back, const Values& now) {
      const Value token = piece * chunk + (chunk - 1) - back;
      const ScanStep step(in, token, token_row(before, (chunk - 1) - back), corrects);
      const Value dy = token_row(in[6], token);
      const Value total = now[0] + step.q * dy;
      const Value dwritten = sum(step.k * total, 2);
      const Value dv = step.strength * dwritten;
      const Value drecalled = dv * (corrects ? -1 : 0);
      const Value ddecayed = total + step.k * drecalled;
      Values next = {step.decay * ddecayed,
                     sum(step.after * dy),
                     sum(total * (step.strength * step.error) + step.decayed * drecalled),
                     dv,
                     0 - sum(sum(ddecayed * step.decayed), 2),
                     sum(dwritten * step.error)};
      for (size_t i = 1; i < next.size(); ++i) next[i] = replace_at(now[i], 0, token, next[i]);
      return next;
    });
  });
  state.erase(state.begin());
  for (Value& gradient : state) gradient = slice(gradient, 0, 0, tokens);
  return state;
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
  std::vector<Split> inputs = scan_inputs(l, op.in, op.spec, tokens);
  inputs.insert(inputs.begin(), {l.read(op.segments), tokens});
  const int64_t heads = op.in.rates.columns();
  run_recurrence(l, inputs, op.state, {1, heads, op.spec.key_dim, op.in.v.columns() / heads}, op.y,
                 [&](const Values& in, Value token, Value state) {
                   const ScanStep step(in, token, state, op.spec.corrects);
                   return Values{step.after, sum(step.q * step.after, 2)};
                 });
}

void lower(Lowering& l, const op::ScanBackward& op) {
  const Spec tokens = recurrent_spec(l, op.segments, {});
  std::vector<Split> inputs = scan_inputs(l, op.in, op.spec, tokens);
  inputs.insert(inputs.begin(), {l.read(op.segments), tokens});
  inputs.push_back({reshape(l.read_f32(op.dy), {op.dy.rows(), op.in.rates.columns(), 1, -1}), tokens});
  const Values out = l.per_device(inputs, std::vector(5, tokens),
                                  [&](const Values& in) { return scan_gradients(l, in, op.spec.corrects); });
  const Shape by_key_head = {op.dy.rows(), op.in.k.columns() / op.spec.key_dim, -1, op.spec.key_dim};
  l.write(op.din.q, sum(reshape(out[0], by_key_head), 2));
  l.write(op.din.k, sum(reshape(out[1], by_key_head), 2));
  l.write(op.din.v, out[2]);
  l.write(op.din.rates, out[3]);
  l.write(op.din.strengths, out[4]);
}

}  // namespace shoal::xla
