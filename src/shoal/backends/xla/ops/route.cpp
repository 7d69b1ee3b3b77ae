#include <cmath>

#include "shoal/backends/xla/ops/dispatch.h"
#include "shoal/backends/xla/ops/lower.h"
#include "shoal/backends/xla/ops/segments.h"

namespace shoal::xla {
namespace {

// What the forward and backward passes both derive from the logits and the choices.
struct Router {
  Router(Value logits, Value examples, Value choices)
      : is_real(column(differs(examples, 0))),
        starts(run_starts(examples)),
        picks(equal(column(choices), iota(logits.builder(), {logits.dim(1)}))) {
    const Value top = reduce(Fold::max, logits);
    const Value exponentials = exp(logits - top);
    log_sums = top + log(sum(exponentials));
    probabilities = exponentials / sum(exponentials);
    chosen = at_choices(reshape(probabilities, {logits.dim(0), 1, -1}));
    const Value own = reshape(sum(to(picks, Type::i32), 1), logits.dims());
    counts = take(put_sums(full_like(own, 0), starts, own), starts);
    lengths = larger(sum(counts) / choices.dim(1), 1);
  }

  // From [T, k or 1, experts] to [T, k].
  Value at_choices(Value values) const { return reshape(sum(where(picks, values, 0)), {picks.dim(0), -1}); }
  // The slope of the balance loss in each probability.
  Value pressure() const { return to_f32(counts) * counts.dim(1) / to_f32(lengths); }

  Value is_real;  // [T, 1]
  Value starts;   // [T]: of each token's example
  Value picks;    // [T, k, experts]
  Value log_sums, probabilities;
  Value chosen;           // [T, k]: the probabilities of the choices
  Value counts, lengths;  // [T, experts] and [T, 1]: the choices and the tokens of each token's example
};

// Gives k distinct experts even if the logits are not numbers.
Value top_choices(Value logits, int64_t k) {
  logits = where(equal(logits, logits), logits, -kEndless);
  Value is_free = full(logits.builder(), Type::pred, logits.dims(), 1);
  Values choices;
  for (int64_t rank = 0; rank < k; ++rank) {
    const Value best = reduce(Fold::max, where(is_free, logits, -kEndless));
    choices.push_back(first_true(is_free & equal(logits, best)));
    is_free = is_free & differs(indices(logits, 1), choices.back());
  }
  return concatenate(choices, 1);
}

// Without the scores outside the best groups.
Value within_groups(Value scores, const op::Preference& preference) {
  if (preference.groups == 1) return scores;
  const Value grouped = reshape(scores, {scores.dim(0), preference.groups, -1});
  const Value merits = reshape(sum(slice(sort({grouped}, "GT")[0], 2, 0, 2)), {scores.dim(0), -1});
  const Value chosen = reshape(top_choices(merits, preference.chosen_groups), {scores.dim(0), 1, -1});
  return reshape(where(sum(to(equal(chosen, indices(grouped, 1)), Type::i32)) > 0, grouped, -kEndless),
                 scores.dims());
}

// [T, k]: whether a choice is within its expert's capacity in its example.
Value within_capacity(const Router& router, float factor) {
  const Value picks = to(router.picks, Type::i32);
  const Value before = running(Fold::sum, picks, 0) - picks;
  const Value by_rank = take(put_sums(full_like(picks, 0), router.starts, picks), router.starts);
  const Value ahead = before - take(before, router.starts) + running(Fold::sum, by_rank, 1) - by_rank;
  // In fixed point, as TPUs lack f64. The nudge undoes the factor's rounding to f32.
  const double share = std::min(1.0, picks.dim(1) * double{factor} * (1 + 1e-7) / picks.dim(2));
  const Value capacity = to((to(router.lengths, Type::u64) * std::ceil(share * 0x1p32)) >> 32, Type::i32);
  return router.at_choices(ahead) < larger(capacity, 1);
}

// The seats, sources and offsets of this device's experts.
Values seat_by_expert(Lowering& l, Value choices, Value is_seated, int64_t experts) {
  const int64_t own_experts = experts / l.mesh()[Axis::expert];
  const int64_t rows = choices.size() / l.mesh()[Axis::seq];
  const Value expert = choices - l.piece_index({Axis::expert}) * own_experts;
  const Value is_own = is_seated & (expert >= 0) & (expert < own_experts) &
                       equal(indices(choices, 0) % l.mesh()[Axis::seq], l.piece_index({Axis::seq}));
  const Value keys = flat(where(is_own, expert, own_experts));
  const Values sorted = sort({keys, indices(keys, 0)}, "LT");
  const Value seats = reshape(inverted(sorted[1], keys.size()), choices.dims());
  const Value sources = where(sorted[0] < own_experts, sorted[1] / choices.dim(1), -1);
  return {where(is_own, seats, where(is_seated, full_like(seats, kSeatedElsewhere), -1)),
          slice(sources, 0, 0, rows), flat(sum(to(keys < iota(l, {own_experts + 1, 1}), Type::i32)))};
}

Value routing_statistics(const Router& router) {
  const auto over_tokens = [&](Value values) { return flat(sum(where(router.is_real, values, 0), 0)); };
  return concatenate(
      {flat(sum(sum(to_f32(router.picks), 0), 1)), over_tokens(sum(router.pressure() * router.probabilities)),
       over_tokens(router.log_sums * router.log_sums)},
      0);
}

// [T, k, width], f32.
Value seated_rows(Value rows, Value seats) { return to_f32(take_or(rows, seats)); }

}  // namespace

void lower(Lowering& l, const op::Route& op) {
  const Body route = [&](const Values& in) {
    const Value choices = where(column(differs(in[1], 0)),
                                top_choices(within_groups(in[2], op.preference), op.weights.columns()), -1);
    const Router router(in[0], in[1], choices);
    Value is_seated = choices >= 0;
    if (op.capacity_factor > 0) is_seated = is_seated & within_capacity(router, op.capacity_factor);
    const Value weights = op.renormalize ? router.chosen / sum(router.chosen) : router.chosen;
    Values results = seat_by_expert(l, choices, is_seated, op.logits.columns());
    results.insert(results.end(), {choices, where(is_seated, weights, 0)});
    if (op.statistics) results.push_back(l.all_reduce(Fold::sum, routing_statistics(router), apart_axes()));
    return results;
  };
  const Values out =
      l.per_device({{l.read(op.logits), shared_tokens()},
                    {l.read(op.examples), shared_tokens()},
                    {l.read(op.preference.scores ? op.preference.scores : op.logits), shared_tokens()}},
                   {own_rows(), own_rows(), own_rows(), shared_tokens(), shared_tokens(), {}}, route);
  l.write(op.routing.seats, out[0]);
  l.write(op.routing.sources, out[1], l.is_partitioned());
  l.write(op.routing.offsets, out[2]);
  l.write(op.routing.choices, out[3]);
  l.write(op.weights, out[4]);
  if (op.statistics) l.add_to(op.statistics, out[5]);
}

void lower(Lowering& l, const op::RouteBackward& op) {
  const Body backward = [&](const Values& in) {
    const Router router(in[0], in[1], in[2]);
    const Value token_weight = in[5];
    Value dchosen = where(equal(in[3], -1), 0, in[4]);
    if (op.renormalize) {
      const Value mass = sum(router.chosen);
      dchosen = (dchosen - sum(dchosen * router.chosen) / mass) / mass;
    }
    const Value dp = reshape(sum(where(router.picks, column(dchosen), 0), 1), in[0].dims()) +
                     token_weight * op.balance * router.pressure();
    const Value shift = 2 * op.z * token_weight * router.log_sums - sum(router.probabilities * dp);
    return Values{where(router.is_real, router.probabilities * (dp + shift), 0)};
  };
  l.write(op.dlogits, l.by_token(l.per_device({{l.read(op.logits), shared_tokens()},
                                               {l.read(op.examples), shared_tokens()},
                                               {l.read(op.routing.choices), shared_tokens()},
                                               {l.read(op.routing.seats), own_rows()},
                                               {l.read(op.dweights), shared_tokens()},
                                               {l.read_scalar(op.token_weight), {}}},
                                              {shared_tokens()}, backward)[0]));
}

void lower(Lowering& l, const op::Combine& op) {
  const Body combine = [&](const Values& in) {
    const Value y = sum(seated_rows(in[0], in[1]) * column(in[2]), 1);
    return Values{l.all_reduce(Fold::sum, reshape(y, {y.dim(0), -1}), sharing_axes())};
  };
  l.write(op.y, l.by_token(l.per_device({{l.read(op.rows), own_rows()},
                                         {l.read(op.seats), own_rows()},
                                         {l.read(op.weights), shared_tokens()}},
                                        {shared_tokens()}, combine)[0]));
}

void lower(Lowering& l, const op::CombineBackward& op) {
  const Body backward = [&](const Values& in) {
    const Value seats = in[1];
    const Value dy = to_f32(in[3]);
    const Value choice = inverted(flat(seats), in[0].dim(0));
    const Value drows = take(dy, choice / seats.dim(1)) * column(take(flat(in[2]), choice));
    const Value dweights = sum(seated_rows(in[0], seats) * reshape(dy, {dy.dim(0), 1, -1}));
    return Values{where(column(choice) >= 0, drows, 0),
                  l.all_reduce(Fold::sum, reshape(dweights, seats.dims()), sharing_axes())};
  };
  const Values out = l.per_device({{l.read(op.rows), own_rows()},
                                   {l.read(op.seats), own_rows()},
                                   {l.read(op.weights), shared_tokens()},
                                   {l.read(op.dy), shared_tokens()}},
                                  {own_rows(), shared_tokens()}, backward);
  l.write(op.drows, out[0]);
  l.write(op.dweights, out[1]);
}

}  // namespace shoal::xla
