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

// The weights that top-k and top-p leave, likeliest first, and their tokens.
Values filtered(Value weights, Value top_k, Value top_p) {
  const Values sorted = sort({weights, token_ids(weights)}, "GT");
  const Value rank = indices(weights, 1);
  const Value kept = where((top_k < 1) | (to_f32(rank) + 1 <= top_k), sorted[0], 0);
  const Value before = running(Fold::sum, kept) - kept;
  return {where(equal(rank, 0) | (top_p >= 1) | (before < top_p * sum(kept)), kept, 0), sorted[1]};
}

// `weights` are relative to the likeliest token's. Candidates lie in the cpu backend's order, so that a seed
// gives the same text on both.
Value drawn(Value weights, Value settings, Value is_drawn) {
  const auto setting = [&](op::SampleSetting which) { return slice(settings, 1, which, 1); };
  const Value top_k = setting(op::kTopK);
  const Value is_filtered = is_drawn & (((top_k >= 1) & (top_k < weights.dim(1))) | (setting(op::kTopP) < 1));
  const Values plain = {weights, token_ids(weights)};
  const Body sort_some = [&](const Values& /*none*/) {
    const Values sorted = filtered(weights, top_k, setting(op::kTopP));
    return Values{where(is_filtered, sorted[0], plain[0]), where(is_filtered, sorted[1], plain[1])};
  };
  const Values candidates = branch(reduce_all(Fold::max, to(is_filtered, Type::i32)) > 0, sort_some,
                                   [&](const Values& /*none*/) { return Values(plain); });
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
  const Value tokens = branch(reduce_all(Fold::max, to(is_drawn, Type::i32)) > 0, draw_some,
                              [&](const Values& /*none*/) { return Values{likeliest}; })[0];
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
  const Values best = l.emit_many("chlo.top_k", {logits},
                                  {{Type::f32, {logits.dim(0), count}}, {Type::i32, {logits.dim(0), count}}},
                                  "k = " + std::to_string(count) + " : i64");
  const Value exists = (tokens >= 0) & (best[0] > -kEndless);
  l.write(op.top_tokens, pad(where(exists, best[1], -1), 1, 0, wanted - count, -1));
  l.write(op.top_log_probs, pad(where(exists, best[0] - top - log_total, 0), 1, 0, wanted - count));
}

}  // namespace shoal::xla
