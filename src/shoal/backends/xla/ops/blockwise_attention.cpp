// The tokens are cut into blocks. Step d of a loop pairs every block of queries with the block of keys d
// before it, in one batched product, and the loop ends once no segment or window reaches further back.
#include "shoal/backends/xla/ops/attention.h"
#include "shoal/backends/xla/ops/segments.h"

namespace shoal::xla {
namespace {

class Blocks {
 public:
  Blocks(const AttentionInputs& in, const op::AttentionSpec& spec, int64_t block)
      : tokens_(in.q.dim(0)),
        kv_heads_(in.k.dim(1)),
        size_(std::min(block, tokens_)),
        count_(pieces_in(tokens_, size_)),
        spec_(spec) {
    const Value segments = pad(in.segments, 0, 0, count_ * size_ - tokens_);
    const Value token = indices(segments, 0);
    Value first = run_starts(segments);
    if (spec.window > 0) first = larger(first, token - (spec.window - 1));
    first = where(equal(segments, 0), token + 1, first);
    steps_ = reduce_all(Fold::max, token / size_ - first / size_) + 1;
    first_keys_ = reshape(first, {count_, 1, 1, size_, 1});
    last_keys_ = reshape(token, first_keys_.dims());
  }

  Value queries(Value rows) const { return query_tiles(rows, kv_heads_, size_); }
  Value keys(Value rows) const { return reshape(queries(rows), {count_, kv_heads_, size_, -1}); }
  Value rows(Value tiles) const {
    return query_rows(reshape(tiles, {count_, kv_heads_, -1, size_, tiles.dim(-1)}), tokens_);
  }

  Values for_each_distance(const Values& state,
                           const std::function<Values(Value, const Values&)>& body) const {
    return repeat(steps_, count_, state, body);
  }

  // Block i of the result is block i - distance, or i + distance.
  Value earlier(Value blocks, Value distance) const {
    return slice_at(pad(blocks, 0, count_ - 1, 0), 0, (count_ - 1) - distance, count_);
  }
  Value later(Value blocks, Value distance) const {
    return slice_at(pad(blocks, 0, 0, count_ - 1), 0, distance, count_);
  }

  Value scores(Value q, Value k, Value distance) const {
    const Value key = reshape(last_keys_, {count_, 1, 1, 1, size_}) - distance * size_;
    return where((key >= first_keys_) & (key <= last_keys_), tile_scores(q, k, spec_), -kEndless);
  }

 private:
  int64_t tokens_, kv_heads_, size_, count_;
  op::AttentionSpec spec_;
  Value steps_, first_keys_, last_keys_;
};

Value weighted_keys(Value weights, Value k) { return einsum("nkgqs,nksd->nkgqd", to(weights, k.type()), k); }
Value weighted_queries(Value weights, Value q) {
  return einsum("nkgqs,nkgqd->nksd", to(weights, q.type()), q);
}

}  // namespace

Value query_tiles(Value rows, int64_t kv_heads, int64_t tile) {
  const int64_t tiles = pieces_in(rows.dim(0), tile);
  const Value padded = pad(rows, 0, 0, tiles * tile - rows.dim(0));
  return transpose(reshape(padded, {tiles, tile, kv_heads, -1, rows.dim(-1)}), {0, 2, 3, 1, 4});
}

Value query_rows(Value tiles, int64_t tokens) {
  const Shape dims = {tiles.dim(0) * tiles.dim(3), -1, tiles.dim(4)};
  return slice(reshape(transpose(tiles, {0, 3, 1, 2, 4}), dims), 0, 0, tokens);
}

Value tile_scores(Value q, Value k) { return einsum("nkgqd,nksd->nkgqs", q, k); }

Value tile_scores(Value q, Value k, const op::AttentionSpec& spec) {
  const Value scores = tile_scores(q, k) * spec.scale;
  return spec.cap > 0 ? unary("tanh", scores / spec.cap) * spec.cap : scores;
}

Values softmax_start(Value q) {
  Shape by_query = q.dims();
  by_query.back() = 1;
  // A finite floor, since infinity minus infinity is not a number.
  return {full(q.builder(), Type::f32, by_query, -1e38), full(q.builder(), Type::f32, by_query, 0),
          full(q.builder(), Type::f32, q.dims(), 0)};
}

Values softmax_step(const Values& state, Value scores, Value v) {
  const Value top = larger(state[0], reduce(Fold::max, scores));
  const Value weights = exp(scores - top);
  const Value fading = exp(state[0] - top);
  return {top, state[1] * fading + sum(weights), state[2] * fading + weighted_keys(weights, v)};
}

Values softmax_end(const Values& state) {
  const Value saw_none = equal(state[1], 0);
  return {where(saw_none, 0, state[2] / state[1]), where(saw_none, 0, state[0] + log(state[1]))};
}

Values blockwise_attention(const AttentionInputs& in, const op::AttentionSpec& spec, int64_t block) {
  const Blocks blocks(in, spec, block);
  const Value q = blocks.queries(in.q);
  const Value k = blocks.keys(in.k);
  const Value v = blocks.keys(in.v);
  const Values out =
      softmax_end(blocks.for_each_distance(softmax_start(q), [&](Value distance, const Values& state) {
        return softmax_step(state, blocks.scores(q, blocks.earlier(k, distance), distance),
                            blocks.earlier(v, distance));
      }));
  return {blocks.rows(out[0]), reshape(blocks.rows(out[1]), {in.q.dim(0), -1})};
}

Values blockwise_attention_backward(const AttentionInputs& in, const op::AttentionSpec& spec, int64_t block) {
  const Blocks blocks(in, spec, block);
  const Value q = blocks.queries(in.q);
  const Value k = blocks.keys(in.k);
  const Value v = blocks.keys(in.v);
  const Value dy = blocks.queries(in.dy);
  const Value log_sums = blocks.queries(column(in.log_sums));
  const Value means = blocks.queries(sum(to_f32(in.y) * to_f32(in.dy)));
  const Values zeros = {full_like(to_f32(q), 0), full_like(to_f32(k), 0), full_like(to_f32(v), 0)};
  const Values sums = blocks.for_each_distance(zeros, [&](Value distance, const Values& so_far) {
    const Value keys = blocks.earlier(k, distance);
    const Value scores = blocks.scores(q, keys, distance);
    const Value weights = exp(scores - log_sums);
    Value dscores = weights * (tile_scores(dy, blocks.earlier(v, distance)) - means) * spec.scale;
    if (spec.cap > 0) dscores = dscores * larger(1 - scores * scores / (spec.cap * spec.cap), 0);
    return Values{so_far[0] + weighted_keys(dscores, keys),
                  so_far[1] + blocks.later(weighted_queries(dscores, q), distance),
                  so_far[2] + blocks.later(weighted_queries(weights, dy), distance)};
  });
  return {blocks.rows(sums[0]), blocks.rows(sums[1]), blocks.rows(sums[2])};
}

}  // namespace shoal::xla
