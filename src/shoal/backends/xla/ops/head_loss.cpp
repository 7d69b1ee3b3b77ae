#include <algorithm>
#include <bit>

#include "shoal/backends/xla/ops/columns.h"
#include "shoal/backends/xla/ops/lower.h"
#include "shoal/backends/xla/ops/quantized.h"
#include "shoal/backends/xla/ops/segments.h"

namespace shoal::xla {
namespace {

// One device's tokens against its share of the vocabulary, which is padded to split evenly over `model`.
class HeadScorer {
 public:
  // Without a weight, x is the logits.
  HeadScorer(Lowering& l, const op::HeadLoss& op, Value weight, Value extra_ids)
      : l_(l),
        op_(op),
        share_(pieces_in(op.vocabulary(), l.mesh()[Axis::model])),
        weight_(weight),
        first_token_(l.piece_index({Axis::model}) * share_),
        extra_ids_(extra_ids ? extra_ids - first_token_ : extra_ids) {}

  // The losses, the marks of correctness, dx and dextra, as far as they are wanted; then dweight.
  Values score(Value x, Value targets, Value token_weights, Value extra) const {
    // 2 GB of logits keep an accelerator's products large; on a CPU fewer stay nearer the cache.
    const uint64_t logits = l_.is_accelerator() ? 1 << 29 : 1 << 25;
    const int64_t chunk =
        std::clamp<int64_t>(std::bit_floor(logits / share_), 128, l_.is_accelerator() ? 8192 : 512);
    if (x.dim(0) <= chunk) return score_chunk(x, targets, token_weights, extra);

    // The rows that have targets come first, and the loop ends with them.
    const int64_t chunks = pieces_in(x.dim(0), chunk);
    const Value places = numbered(targets >= 0);
    const Value order = inverted(places, chunks * chunk);
    Values state = {full(l_, Type::f32, order.dims(), 0), full(l_, Type::i32, order.dims(), 0)};
    if (op_.dx) state.push_back(full(l_, type_of(op_.dx.dtype()), {order.size(), x.dim(1)}, 0));
    if (op_.dextra) state.push_back(full(l_, Type::f32, {order.size(), extra.dim(1)}, 0));
    const size_t by_row = state.size();
    if (op_.dweight) state.push_back(full(l_, Type::f32, weight_.dims(), 0));
    const Value needed = (reduce_all(Fold::max, places) + chunk) / chunk;
    state = repeat(needed, chunks, state, [&](Value index, const Values& so_far) {
      const Value rows = slice_at(order, 0, index * chunk, chunk);
      Values next = score_chunk(take(x, rows), take_or(targets, rows, -1), take(token_weights, rows),
                                extra ? take(extra, rows) : extra);
      for (size_t i = 0; i < next.size(); ++i)
        next[i] = i < by_row ? replace_at(so_far[i], 0, index * chunk, next[i]) : so_far[i] + next[i];
      return next;
    });
    for (size_t i = 0; i < by_row; ++i) state[i] = take_or(state[i], places);
    return state;
  }

 private:
  Value over_vocabulary(Fold fold, Value values) const {
    return l_.all_reduce(fold, reduce(fold, values), {Axis::model});
  }

  Values score_chunk(Value x, Value targets, Value token_weights, Value extra) const {
    const Value has_target = column(targets >= 0);
    x = where(has_target, x, 0);
    Value own_logits = weight_ ? einsum("tw,vw->tv", x, weight_) : x;
    if (extra) own_logits = own_logits + spread_columns(l_, where(has_target, extra, 0), extra_ids_, share_);
    const Value squashed = op_.cap > 0 ? unary("tanh", own_logits * (1 / op_.cap)) : Value{};
    if (squashed) own_logits = squashed * op_.cap;
    const Value token = first_token_ + indices(own_logits, 1);
    const int64_t vocabulary = op_.vocabulary();
    const bool is_padded = vocabulary % l_.mesh()[Axis::model] != 0;
    const Value logits = is_padded ? where(token < vocabulary, own_logits, -kEndless) : own_logits;
    const Value is_target = equal(token, column(targets));

    const Value own_target = column(targets) - first_token_;
    const Value picked = take(flat(own_logits), indices(own_target, 0) * logits.dim(1) + own_target);
    const Value target_logit =
        over_vocabulary(Fold::sum, where((own_target >= 0) & (own_target < logits.dim(1)), picked, 0));
    const Value top = over_vocabulary(Fold::max, logits);
    const Value exponentials = exp(logits - top);
    const Value total = over_vocabulary(Fold::sum, exponentials);
    const Value likeliest = over_vocabulary(Fold::min, where(equal(logits, top), token, vocabulary));
    Values results = {flat(where(has_target, log(total) + (top - target_logit), 0)),
                      flat(to(equal(likeliest, column(targets)), Type::i32))};
    if (!op_.dx && !op_.dweight && !op_.dextra) return results;

    const Value row_weight = where(has_target, column(token_weights), 0);
    const Value dcapped = exponentials * (row_weight / total) - where(is_target, row_weight, 0);
    const Value dlogits = to(squashed ? dcapped * (1 - squashed * squashed) : dcapped, x.type());
    if (op_.dx) {
      const Value dx =
          weight_ ? l_.all_reduce(Fold::sum, einsum("tv,vw->tw", dlogits, weight_), {Axis::model}) : dlogits;
      results.push_back(to(dx, type_of(op_.dx.dtype())));
    }
    if (op_.dextra)
      results.push_back(l_.all_reduce(Fold::sum, to_f32(take_columns(dlogits, extra_ids_)), {Axis::model}));
    if (op_.dweight) results.push_back(einsum("tv,tw->vw", dlogits, x));
    return results;
  }

  Lowering& l_;
  const op::HeadLoss& op_;
  int64_t share_;
  Value weight_, first_token_, extra_ids_;
};

}  // namespace

void lower(Lowering& l, const op::HeadLoss& op) {
  const int64_t vocabulary = op.vocabulary();
  const int64_t ways = l.mesh()[Axis::model];
  const int64_t padding = pieces_in(vocabulary, ways) * ways - vocabulary;
  const Value token_weights =
      op.token_weights ? flat(l.read(op.token_weights)) : full(l, Type::f32, {op.x.rows()}, 1);
  const Spec tokens = {l.axes_for_tokens(op.x.rows())};
  const Spec by_vocabulary = {{Axis::model}};
  const Spec of_x = op.weight ? tokens : Spec{tokens[0], {Axis::model}};
  std::vector<Spec> specs(2, tokens);
  if (op.dx) specs.push_back(of_x);
  if (op.dextra) specs.push_back(tokens);
  if (op.dweight) specs.push_back(l.summed_spec(op.dweight, by_vocabulary, tokens[0]));

  const Value x = l.read(op.x);
  std::vector<Split> inputs = {{op.weight ? x : pad(x, 1, 0, padding), of_x},
                               {flat(l.read(op.targets)), tokens},
                               {token_weights, tokens}};
  if (op.weight) inputs.push_back({pad(read_weight(l, op.weight, x), 0, 0, padding), by_vocabulary});
  if (op.extra) inputs.insert(inputs.end(), {{l.read(op.extra_ids), {}}, {l.read(op.extra), tokens}});
  const Body score = [&](const Values& in) {
    const HeadScorer scorer(l, op, op.weight ? in[3] : Value{}, op.extra ? in[in.size() - 2] : Value{});
    Values results = scorer.score(in[0], in[1], in[2], op.extra ? in.back() : Value{});
    if (op.dweight) results.back() = l.sum_gradient(results.back(), tokens[0], specs.back());
    return results;
  };
  const Values out = l.per_device(inputs, specs, score);
  l.write(op.losses, out[0]);
  l.write(op.correct, out[1]);
  if (op.dx) l.write(op.dx, slice(out[2], 1, 0, op.x.columns()));
  if (op.dextra) l.write(op.dextra, out[op.dx ? 3 : 2]);
  if (op.dweight) l.add_to(op.dweight, slice(out.back(), 0, 0, vocabulary));
}

}  // namespace shoal::xla
