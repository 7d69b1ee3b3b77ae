#include <algorithm>
#include <bit>

#include "shoal/backends/xla/ops/columns.h"
#include "shoal/backends/xla/ops/lower.h"
#include "shoal/backends/xla/ops/quantized.h"
#include "shoal/backends/xla/ops/segments.h"

namespace shoal::xla {
namespace {

// An op::Logits on one device. Without a weight, x is the logits.
struct HeadValues {
  Value x, weight, extra_ids, extra;
  float cap = 0;

  HeadValues rows(Value which) const {
    if (!x) return *this;
    return {take(x, which), weight, extra_ids, extra ? take(extra, which) : extra, cap};
  }
};

// One device's tokens against its share of the vocabulary, which is padded to split evenly over `model`.
class HeadScorer {
 public:
  HeadScorer(Lowering& l, const op::HeadLoss& op)
      : l_(l),
        op_(op),
        share_(pieces_in(op.vocabulary(), l.mesh()[Axis::model])),
        first_token_(l.piece_index({Axis::model}) * share_) {}

  // The losses, the marks of correctness, dx and dextra, as far as they are wanted; then dweight.
  Values score(const HeadValues& student, const HeadValues& teacher, Value targets,
               Value token_weights) const {
    // 2 GB of logits keep an accelerator's products large; on a CPU fewer stay nearer the cache.
    const uint64_t logits = (l_.is_accelerator() ? 1 << 29 : 1 << 25) / (teacher.x ? 2 : 1);
    const int64_t chunk =
        std::clamp<int64_t>(std::bit_floor(logits / share_), 128, l_.is_accelerator() ? 8192 : 512);
    const Value x = student.x;
    if (x.dim(0) <= chunk) return score_chunk(student, teacher, targets, token_weights);

    // The rows that have targets come first, and the loop ends with them.
    const int64_t chunks = pieces_in(x.dim(0), chunk);
    const Value places = numbered(targets >= 0);
    const Value order = inverted(places, chunks * chunk);
    Values state = {full(l_, Type::f32, order.dims(), 0), full(l_, Type::i32, order.dims(), 0)};
    if (op_.dx) state.push_back(full(l_, type_of(op_.dx.dtype()), {order.size(), x.dim(1)}, 0));
    if (op_.dextra) state.push_back(full(l_, Type::f32, {order.size(), student.extra.dim(1)}, 0));
    const size_t by_row = state.size();
    if (op_.dweight) state.push_back(full(l_, Type::f32, student.weight.dims(), 0));
    const Value needed = (reduce_all(Fold::max, places) + chunk) / chunk;
    state = repeat(needed, chunks, state, [&](Value index, const Values& so_far) {
      const Value rows = slice_at(order, 0, index * chunk, chunk);
      Values next = score_chunk(student.rows(rows), teacher.rows(rows), take_or(targets, rows, -1),
                                take(token_weights, rows));
      for (size_t i = 0; i < next.size(); ++i)
        next[i] = i < by_row ? replace_at(so_far[i], 0, index * chunk, next[i]) : so_far[i] + next[i];
      return next;
    });
    for (size_t i = 0; i < by_row; ++i) state[i] = take_or(state[i], places);
    return state;
  }

 private:
  struct Softmax {
    Value x;
    Value own_logits;
    Value logits;    // the same, but endlessly low in the padding
    Value squashed;  // under a cap
    Value top, exponentials, total;
  };

  // The gradient of the logits is a function, since it may not be wanted.
  struct RowScores {
    Value losses, correct;
    std::function<Value(Value row_weight)> gradient;
  };

  Value over_vocabulary(Fold fold, Value values) const {
    return l_.all_reduce(fold, reduce(fold, values), {Axis::model});
  }

  Softmax softmax_of(const HeadValues& head, Value has_target) const {
    Softmax s{.x = where(has_target, head.x, 0)};
    Value own = head.weight ? einsum("tw,vw->tv", s.x, head.weight) : s.x;
    if (head.extra)
      own = own + spread_columns(l_, where(has_target, head.extra, 0), head.extra_ids - first_token_, share_);
    if (head.cap > 0) {
      s.squashed = unary("tanh", own * (1 / head.cap));
      own = s.squashed * head.cap;
    }
    s.own_logits = op_.temperature == 1 ? own : own * (1 / op_.temperature);
    const bool is_padded = op_.vocabulary() % l_.mesh()[Axis::model] != 0;
    s.logits = is_padded ? where(first_token_ + indices(own, 1) < op_.vocabulary(), s.own_logits, -kEndless)
                         : s.own_logits;
    s.top = over_vocabulary(Fold::max, s.logits);
    s.exponentials = exp(s.logits - s.top);
    s.total = over_vocabulary(Fold::sum, s.exponentials);
    return s;
  }

  RowScores cross_entropy(const Softmax& s, Value targets) const {
    const Value token = first_token_ + indices(s.logits, 1);
    const Value own_target = targets - first_token_;
    const Value picked = take(flat(s.own_logits), indices(own_target, 0) * share_ + own_target);
    const Value target_logit =
        over_vocabulary(Fold::sum, where((own_target >= 0) & (own_target < share_), picked, 0));
    const Value likeliest =
        over_vocabulary(Fold::min, where(equal(s.logits, s.top), token, op_.vocabulary()));
    return {log(s.total) + (s.top - target_logit), to(equal(likeliest, targets), Type::i32),
            [=](Value weight) {
              return s.exponentials * (weight / s.total) - where(equal(token, targets), weight, 0);
            }};
  }

  RowScores divergence(const Softmax& student, const Softmax& teacher) const {
    const Softmax& lead = op_.is_reversed ? student : teacher;
    const Softmax& other = op_.is_reversed ? teacher : student;
    const Value log_ratios =
        (lead.own_logits - lead.top) - (other.own_logits - other.top) - (log(lead.total) - log(other.total));
    const Value losses = over_vocabulary(Fold::sum, lead.exponentials * log_ratios) / lead.total;
    return {losses, full(l_, Type::i32, losses.dims(), 0), [=, is_reversed = op_.is_reversed](Value weight) {
              const Value own = student.exponentials * (weight / student.total);
              return is_reversed ? own * (log_ratios - losses)
                                 : own - teacher.exponentials * (weight / teacher.total);
            }};
  }

  Values score_chunk(const HeadValues& student, const HeadValues& teacher, Value targets,
                     Value token_weights) const {
    const Value has_target = column(targets >= 0);
    const Softmax s = softmax_of(student, has_target);
    const RowScores scores =
        teacher.x ? divergence(s, softmax_of(teacher, has_target)) : cross_entropy(s, column(targets));
    Values results = {flat(where(has_target, scores.losses, 0)), flat(scores.correct)};
    if (!op_.wants_gradients()) return results;

    const Value dcapped =
        scores.gradient(where(has_target, column(token_weights) * (1 / op_.temperature), 0));
    const Value dlogits = to(s.squashed ? dcapped * (1 - s.squashed * s.squashed) : dcapped, s.x.type());
    if (op_.dx) {
      const Value dx = student.weight ? l_.all_reduce(Fold::sum, einsum("tv,vw->tw", dlogits, student.weight),
                                                      {Axis::model})
                                      : dlogits;
      results.push_back(to(dx, type_of(op_.dx.dtype())));
    }
    if (op_.dextra) {
      results.push_back(l_.all_reduce(
          Fold::sum, to_f32(take_columns(dlogits, student.extra_ids - first_token_)), {Axis::model}));
    }
    if (op_.dweight) results.push_back(einsum("tv,tw->vw", dlogits, s.x));
    return results;
  }

  Lowering& l_;
  const op::HeadLoss& op_;
  int64_t share_;
  Value first_token_;
};

void add_head_inputs(Lowering& l, const op::Logits& head, int64_t padding, const Spec& tokens,
                     std::vector<Split>& inputs) {
  if (!head.x) return;
  const Value x = l.read(head.x);
  if (head.weight) {
    inputs.insert(inputs.end(),
                  {{x, tokens}, {pad(read_weight(l, head.weight, x), 0, 0, padding), {{Axis::model}}}});
  } else {
    inputs.push_back({pad(x, 1, 0, padding), {tokens[0], {Axis::model}}});
  }
  if (head.extra) inputs.insert(inputs.end(), {{l.read(head.extra_ids), {}}, {l.read(head.extra), tokens}});
}

// In the order of add_head_inputs.
HeadValues take_head_inputs(const op::Logits& head, Values::const_iterator& next) {
  const auto taken = [&](const Tensor& tensor) { return tensor ? *next++ : Value{}; };
  return {taken(head.x), taken(head.weight), head.extra ? *next++ : Value{}, taken(head.extra), head.cap};
}

}  // namespace

void lower(Lowering& l, const op::HeadLoss& op) {
  const int64_t vocabulary = op.vocabulary();
  const int64_t ways = l.mesh()[Axis::model];
  const int64_t padding = pieces_in(vocabulary, ways) * ways - vocabulary;
  const Value token_weights =
      op.token_weights ? flat(l.read(op.token_weights)) : full(l, Type::f32, {op.x.rows()}, 1);

  const Spec tokens = {l.axes_for_tokens(op.x.rows())};
  std::vector<Spec> specs(2, tokens);
  if (op.dx) specs.push_back(op.weight ? tokens : Spec{tokens[0], {Axis::model}});
  if (op.dextra) specs.push_back(tokens);
  if (op.dweight) specs.push_back(l.summed_spec(op.dweight, {{Axis::model}}, tokens[0]));
  std::vector<Split> inputs = {{flat(l.read(op.targets)), tokens}, {token_weights, tokens}};
  add_head_inputs(l, op.student(), padding, tokens, inputs);
  add_head_inputs(l, op.teacher, padding, tokens, inputs);
  const Body score = [&](const Values& in) {
    auto next = in.begin() + 2;
    const HeadValues student = take_head_inputs(op.student(), next);
    Values results = HeadScorer(l, op).score(student, take_head_inputs(op.teacher, next), in[0], in[1]);
    if (op.dweight)
      results.back() = l.sum_gradient(results.back(), tokens[0], specs.back(), student.x.type());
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
