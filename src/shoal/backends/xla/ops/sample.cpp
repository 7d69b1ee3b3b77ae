#include "shoal/backends/xla/ops/lower.h"

namespace shoal::xla {
namespace {

// Where each row's `columns` lie in the flattened matrix; -1 for those outside it.
Value places_in(Value matrix, Value columns) {
  return where((columns >= 0) & (columns < matrix.dim(1)), indices(matrix, 0) * matrix.dim(1) + columns, -1);
}

Value at_columns(Value matrix, Value columns) { return take(flat(matrix), places_in(matrix, columns)); }

Value token_ids(Value logits) { return iota(logits.builder(), logits.dims(), 1); }

Value adjusted_logits(Lowering& l, const op::Sample& op, Value logits) {
  if (op.adjusted_tokens) {
    const Value tokens = l.read(op.adjusted_tokens);
    const auto field = [&](int64_t i) {
      return reshape(slice(l.read(op.adjustments), 2, i, 1), tokens.dims());
    };
    const Value given = at_columns(logits, tokens);
    const Value changed = where(given < 0, given * field(0), given / field(0)) + field(1);
    logits = reshape(put(flat(logits), places_in(logits, tokens), changed), logits.dims());
  }
  if (!op.allowed) return logits;
  const Value bits = reshape((column(l.read(op.allowed)) >> iota(l, {32})) & 1, {logits.dim(0), -1});
  return where(equal(slice(bits, 1, 0, logits.dim(1)), 1), logits, -kEndless);
}

// Each row's `count` largest values and their columns, in falling order and then by column. They lie in the
// `count` runs with the largest maxima, so little is sorted.
Values largest(Value rows, int64_t count) {
  constexpr int64_t kRun = 32;
  const int64_t runs = pieces_in(rows.dim(1), kRun);
  Values found = {rows, token_ids(rows)};
  if (runs > 2 * count) {
    const Value padded = pad(rows, 1, 0, runs * kRun - rows.dim(1), -kEndless);
    const Value maxima = reshape(reduce(Fold::max, reshape(padded, {rows.dim(0), runs, kRun})), {-1, runs});
    const Value best = sort({slice(sort({maxima, token_ids(maxima)}, "GT")[1], 1, 0, count)}, "LT")[0];
    found[1] = reshape(column(best) * kRun + iota(rows.builder(), {kRun}), {rows.dim(0), -1});
    found[0] = at_columns(padded, found[1]);
  }
  found = sort(found, "GT");
  return {slice(found[0], 1, 0, count), slice(found[1], 1, 0, count)};
}

// The weights that top-k and top-p leave, likeliest first, and their tokens. They are among the first
// `count`.
Values filtered_among(Value weights, Value top_k, Value top_p, int64_t count) {
  const Values sorted = largest(weights, count);
  const Value rank = indices(sorted[0], 1);
  const Value kept = where((top_k < 1) | (to_f32(rank) + 1 <= top_k), sorted[0], 0);
  const Value total = where((top_k >= 1) & (top_k <= count), sum(kept), sum(weights));
  const Value before = running(Fold::sum, kept) - kept;
  const Value left = where(equal(rank, 0) | (top_p >= 1) | (before < top_p * total), kept, 0);
  return {pad(left, 1, 0, weights.dim(1) - count), pad(sorted[1], 1, 0, weights.dim(1) - count)};
}

Value any(Value flags) { return reduce_all(Fold::max, to(flags, Type::i32)) > 0; }

// The whole vocabulary is sorted only if a row keeps more than its first few hundred tokens.
Values filtered(Value weights, Value top_k, Value top_p, Value is_filtered) {
  constexpr int64_t kFew = 256;
  const int64_t all = weights.dim(1);
  if (all <= kFew) return filtered_among(weights, top_k, top_p, all);
  const Values few = filtered_among(weights, top_k, top_p, kFew);
  const Value has_top_k = (top_k >= 1) & (top_k < all);
  const Value may_keep_more = where(has_top_k, top_k > kFew, slice(few[0], 1, kFew - 1, 1) > 0);
  return branch(
      any(is_filtered & may_keep_more),
      [&](const Values& /*none*/) { return filtered_among(weights, top_k, top_p, all); },
      [&](const Values& /*none*/) { return Values(few); });
}

// `weights` are relative to the likeliest token's. Candidates lie in the cpu backend's order, so that a seed
// gives the same text on both.
Value drawn(Value weights, Value settings, Value is_drawn) {
  const auto setting = [&](op::SampleSetting which) { return slice(settings, 1, which, 1); };
  const Value top_k = setting(op::kTopK);
  const Value is_filtered = is_drawn & (((top_k >= 1) & (top_k < weights.dim(1))) | (setting(op::kTopP) < 1));
  const Values plain = {weights, token_ids(weights)};
  const Body sort_some = [&](const Values& /*none*/) {
    const Values sorted = filtered(weights, top_k, setting(op::kTopP), is_filtered);
    return Values{where(is_filtered, sorted[0], plain[0]), where(is_filtered, sorted[1], plain[1])};
  };
  const Values candidates =
      branch(any(is_filtered), sort_some, [&](const Values& /*none*/) { return Values(plain); });
  const Value kept = where(candidates[0] < smaller(setting(op::kMinP), 1), 0, candidates[0]);
  const Value passed = running(Fold::sum, kept) > setting(op::kUniform) * sum(kept);
  const Value last = reduce(Fold::max, where(kept > 0, indices(kept, 1), 0));
  return at_columns(candidates[1], smaller(first_true(passed & (kept > 0)), last));
}

Value chosen_tokens(Value logits, Value settings) {
  constexpr double kColdest = 1e-6;
  const Value top = reduce(Fold::max, logits);
  const Value likeliest = first_true(equal(logits, top));
  const Value temperature = slice(settings, 1, op::kTemperature, 1);
  const Value is_drawn = (temperature >= kColdest) & is_finite(top / temperature);
  const Body draw_some = [&](const Values& /*none*/) {
    const Value weights = where(is_drawn, exp((logits - top) / temperature), 0);
    return Values{where(is_drawn, drawn(weights, settings, is_drawn), likeliest)};
  };
  const Value tokens =
      branch(any(is_drawn), draw_some, [&](const Values& /*none*/) { return Values{likeliest}; })[0];
  return where(is_finite(top), tokens, -1);
}

}  // namespace

void lower(Lowering& l, const op::Sample& op) {
  const Value logits = l.constrain(l.read(op.logits), {});
  Value tokens = chosen_tokens(adjusted_logits(l, op, logits), l.read(op.settings));
  if (op.forced) {
    const Value forced = column(l.read(op.forced));
    tokens = where(forced < 0, tokens, where(forced < logits.dim(1), forced, -1));
  }
  const Value top = reduce(Fold::max, where(equal(logits, logits), logits, kEndless));
  tokens = where(is_finite(top), tokens, -1);
  l.write(op.tokens, tokens);
  if (!op.log_probs) return;

  const Value log_total = log(sum(exp(logits - top)));
  l.write(op.log_probs, where(tokens < 0, 0, at_columns(logits, tokens) - top - log_total));
  if (!op.top_tokens) return;
  const int64_t wanted = op.top_tokens.columns();
  const int64_t count = std::min(wanted, logits.dim(1));
  const Values best = largest(logits, count);
  const Value exists = (tokens >= 0) & (best[0] > -kEndless);
  l.write(op.top_tokens, pad(where(exists, best[1], -1), 1, 0, wanted - count, -1));
  l.write(op.top_log_probs, pad(where(exists, best[0] - top - log_total, 0), 1, 0, wanted - count));
}

}  // namespace shoal::xla
