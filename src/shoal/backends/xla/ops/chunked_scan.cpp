// In a chunk that starts from the state S, let D[t, s] be the decay from token s to token t, and e that from
// the start. What the tokens write, U, solves (I + A) U = strength * (V - e K S), where A is the part of
// strength * D * K K' below the diagonal. Then Y = e Q S + (D * Q K') U. A segment's start is a decay of 0.
#include "shoal/backends/xla/ops/chunked_scan.h"

#include <bit>

#include "shoal/backends/xla/ops/segments.h"

namespace shoal::xla {
namespace {

constexpr uint64_t kScanChunk = 64;

// Of matrices that are [chunks, heads, rows, columns]: a b, a b' and a' b.
Value times(Value a, Value b) { return einsum("nhij,nhjk->nhik", a, b); }
Value times_turned(Value a, Value b) { return einsum("nhij,nhkj->nhik", a, b); }
Value turned_times(Value a, Value b) { return einsum("nhji,nhjk->nhik", a, b); }
Value turned(Value x) { return transpose(x, {0, 1, 3, 2}); }

// (I + a)^-1, for an `a` that is 0 on and above the diagonal. Blocks on the diagonal double in each round; a
// series in the powers of `a` would take as many products, but cancels badly where keys are alike.
Value unit_lower_inverse(Value a) {
  const Value row = indices(a, 2);
  const Value place = indices(a, 3);
  Value inverse = broadcast(to_f32(equal(row, place)), a.dims());
  for (int64_t size = 1; size < a.dim(2); size *= 2) {
    const Value corner = where(equal(row / size ^ 1, place / size), a, 0);
    inverse = inverse - times(times(inverse, corner), inverse);
  }
  return inverse;
}

class ScanChunks {
 public:
  ScanChunks(const Values& in, bool corrects)
      : tokens_(in[0].size()),
        size_(static_cast<int64_t>(std::min(kScanChunk, std::bit_ceil(static_cast<uint64_t>(tokens_))))),
        count_(pieces_in(tokens_, size_)),
        corrects_(corrects),
        is_real_(reshape(differs(in[0], 0), {tokens_, 1, 1})),
        q_(chunks(in[1])),
        k_(chunks(in[2])),
        v_(chunks(in[3])),
        strengths_(chunks(in[5])) {
    const Value starts =
        reshape(pad(to(starts_run(in[0]), Type::i32), 0, 0, count_ * size_ - tokens_), {count_, 1, size_, 1});
    const Value segment = running(Fold::sum, starts, 2);
    const Value elapsed = running(Fold::sum, chunks(in[4]), 2);
    const Value reaches =
        equal(segment, turned(segment)) & (indices(elapsed, 2) >= turned(indices(elapsed, 2)));
    decays_ = where(reaches, exp(smaller(turned(elapsed) - elapsed, 0)), 0);
    from_start_ = where(equal(segment, 0), exp(0 - elapsed), 0);
    to_end_ = turned(slice(decays_, 2, size_ - 1, 1));
    through_ = slice(from_start_, 2, size_ - 1, 1);
    scores_ = decays_ * times_turned(q_, k_);
    if (corrects) {
      overlaps_ = below_diagonal(decays_ * times_turned(k_, k_));
      inverse_ = unit_lower_inverse(strengths_ * overlaps_);
      recalled_ = times(inverse_, strengths_ * from_start_ * k_);
    }
    run_forward();
  }

  Value outputs() const { return rows(from_start_ * times(q_, states_) + times(scores_, written_)); }

  Values gradients(Value by_token) const {
    const Value dy = chunks(by_token);
    const Value faded = from_start_ * dy;
    const Value from_outputs = turned_times(scores_, dy);
    const Value dstates = states_gradients(from_outputs, turned_times(q_, faded));
    const Value from_later = to_end_ * times(k_, dstates);
    Value dsolved = from_outputs + from_later;
    if (corrects_) dsolved = turned_times(inverse_, dsolved);
    const Value dv = strengths_ * dsolved;
    const Value dscores = times_turned(dy, written_);
    const Value dq_by_state = times_turned(faded, states_);
    Value dk = to_end_ * times_turned(written_, dstates) + turned_times(dscores * decays_, q_);
    Value dstrengths = sum(dsolved * v_);
    // Those of the decays' logarithms: between tokens, from the start, and to the end.
    Value between = dscores * scores_;
    Value since = sum(dq_by_state * q_);
    const Value until = sum(from_later * written_);
    if (corrects_) {
      const Value doverlaps = 0 - below_diagonal(times_turned(dsolved, written_));
      const Value by_state = 0 - from_start_ * times_turned(dsolved, states_);
      const Value dpairs = strengths_ * doverlaps * decays_;
      dk = dk + strengths_ * by_state + times(dpairs + turned(dpairs), k_);
      dstrengths = dstrengths + sum(doverlaps * overlaps_) + sum(by_state * k_);
      between = between + strengths_ * doverlaps * overlaps_;
      since = since + strengths_ * sum(by_state * k_);
    }
    // A token's rate is in every decay that passes it.
    const Value each = since + sum(between) - turned(sum(between, 2));
    const Value passing = sum(each, 2) - running(Fold::sum, each - until, 2) + (each - until) +
                          through_ * sum(sum(dstates * states_), 2);
    return {rows(dq_by_state + times(dscores * decays_, k_)), rows(dk), rows(dv), rows(0 - passing),
            rows(dstrengths)};
  }

 private:
  Value chunks(Value by_token) const {
    const Value padded = pad(where(is_real_, by_token, 0), 0, 0, count_ * size_ - tokens_);
    return transpose(reshape(padded, {count_, size_, by_token.dim(1), -1}), {0, 2, 1, 3});
  }
  Value rows(Value x) const {
    return where(is_real_,
                 slice(reshape(transpose(x, {0, 2, 1, 3}), {-1, x.dim(1), x.dim(3)}), 0, 0, tokens_), 0);
  }
  static Value below_diagonal(Value x) { return where(indices(x, 2) > indices(x, 3), x, 0); }
  static Value chunk_of(Value x, Value index) { return slice_at(x, 0, index, 1); }

  Value zero_states(int64_t count) const {
    return full(q_.builder(), Type::f32, {count, k_.dim(1), k_.dim(3), v_.dim(3)}, 0);
  }

  // The state that each step starts from, where a step gives the next.
  Value each_state(bool backwards, const std::function<Value(Value index, Value state)>& step) const {
    const Value count = full(q_.builder(), Type::i32, {}, static_cast<double>(count_));
    return repeat(count, count_, {zero_states(1), zero_states(count_)}, [&](Value done, const Values& now) {
      const Value index = backwards ? (count_ - 1) - done : done;
      return Values{step(index, now[0]), replace_at(now[1], 0, index, now[0])};
    })[1];
  }

  void run_forward() {
    const Value fresh = corrects_ ? times(inverse_, strengths_ * v_) : strengths_ * v_;
    const Value keys = to_end_ * k_;
    states_ = each_state(false, [&](Value i, Value state) {
      const Value written =
          corrects_ ? chunk_of(fresh, i) - times(chunk_of(recalled_, i), state) : chunk_of(fresh, i);
      return chunk_of(through_, i) * state + turned_times(chunk_of(keys, i), written);
    });
    written_ = corrects_ ? fresh - times(recalled_, states_) : fresh;
  }

  // Of the state after each chunk, given what the chunks' own outputs owe to U and to the state before.
  Value states_gradients(Value dwritten, Value dbefore) const {
    const Value keys = to_end_ * k_;
    return each_state(true, [&](Value i, Value dafter) {
      const Value plain = chunk_of(through_, i) * dafter + chunk_of(dbefore, i);
      if (!corrects_) return plain;
      return plain -
             turned_times(chunk_of(recalled_, i), chunk_of(dwritten, i) + times(chunk_of(keys, i), dafter));
    });
  }

  int64_t tokens_, size_, count_;
  bool corrects_;
  Value is_real_, q_, k_, v_, strengths_;
  Value decays_, from_start_, to_end_, through_;
  Value scores_, overlaps_, inverse_;
  Value recalled_;  // what of the starting state is taken off U
  Value states_, written_;
};

}  // namespace

Value chunked_scan(const Values& in, bool corrects) { return ScanChunks(in, corrects).outputs(); }

Values chunked_scan_backward(const Values& in, Value dy, bool corrects) {
  return ScanChunks(in, corrects).gradients(dy);
}

}  // namespace shoal::xla
