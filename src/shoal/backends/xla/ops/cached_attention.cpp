// Each sequence's new tokens are cut into tiles. A loop then brings every tile a few more pages of its own
// sequence, until the longest has seen them all.
#include <algorithm>
#include <bit>

#include "shoal/backends/xla/ops/attention.h"
#include "shoal/backends/xla/ops/segments.h"

namespace shoal::xla {
namespace {

// In the pool's type; see op::CachedAttention for int8.
Value to_pool_rows(Value x, Value pool) {
  if (pool.type() != Type::i32) return to(x, pool.type());
  x = to_f32(x);
  const Value scale = reduce(Fold::max, unary("abs", x)) / 127;
  const Value levels = to(unary("round_nearest_even", x * where(scale > 0, 1 / scale, 0)), Type::i32);
  const int64_t words = pool.dim(-1) - 1;
  const Value bytes = reshape(pad(levels & 0xff, 1, 0, 4 * words - x.dim(1)), {-1, words, 4});
  return concatenate(
      {reinterpret(scale, Type::i32), reshape(sum(bytes << indices(bytes, 2) * 8), {-1, words})}, 1);
}

Value from_pool_rows(Value rows, int64_t head_dim, Type widened) {
  if (rows.type() != Type::i32) return rows;
  const Value words = column(slice(rows, -1, 1, rows.dim(-1) - 1));
  const Value levels = binary("shift_right_arithmetic", words << (24 - iota(rows.builder(), {4}) * 8), 24);
  Shape dims = rows.dims();
  dims.back() = -1;
  return to(
      to_f32(slice(reshape(levels, dims), -1, 0, head_dim)) * reinterpret(slice(rows, -1, 0, 1), Type::f32),
      widened);
}

// `pages` and `places` are [T, 1]; x is [T, kv_heads, head_dim].
Value stored_in(Value pool, Value pages, Value places, Value x) {
  const Value rows = (pages * pool.dim(1) + iota(pool.builder(), {pool.dim(1)})) * pool.dim(2) + places;
  return reshape(put(reshape(pool, {-1, pool.dim(3)}), flat(where(pages < 0, -1, rows)),
                     to_pool_rows(reshape(x, {-1, x.dim(2)}), pool)),
                 pool.dims());
}

struct PagedInputs {
  Value q, k, v, segments, positions, table, key_pool, value_pool;

  Value page_at(Value segment, Value index) const {
    return take(flat(table), (segment - 1) * table.dim(1) + smaller(index, table.dim(1) - 1));
  }
};

// y and log_sums.
Values attend_to_pages(const PagedInputs& in, const op::AttentionSpec& spec, bool is_accelerator) {
  const int64_t tokens = in.q.dim(0);
  const int64_t sequences = in.table.dim(0);
  const int64_t tile = std::bit_ceil(static_cast<uint64_t>(pieces_in(tokens, sequences)));
  const int64_t tiles = std::min(tokens, sequences + (tokens - sequences) / tile);
  const Value is_real = differs(in.segments, 0);
  const Value in_tile = (indices(in.segments, 0) - run_starts(in.segments)) % tile;
  const Value tile_of = running(Fold::sum, to(is_real & equal(in_tile, 0), Type::i32)) - 1;
  const Value places = where(is_real, tile_of * tile + in_tile, -1);
  const Value members = inverted(places, tiles * tile);

  const int64_t kv_heads = in.k.dim(1);
  const Value q = query_tiles(take_or(in.q, members), kv_heads, tile);
  const Value segment = slice(reshape(take_or(in.segments, members), {tiles, tile}), 1, 0, 1);
  const Value last_keys = reshape(take_or(in.positions, members, -1), {tiles, tile});
  const Value first_keys =
      spec.window > 0 ? larger(last_keys - (spec.window - 1), 0) : full_like(last_keys, 0);
  const Value lowest = slice(first_keys, 1, 0, 1);
  const Value highest = reduce(Fold::max, last_keys);

  const int64_t page_size = in.key_pool.dim(2);
  // A step costs an accelerator several launches, however little it does.
  const int64_t wanted_keys = is_accelerator ? std::clamp<int64_t>(65536 / (tiles * tile), 128, 2048) : 128;
  const int64_t pages = std::clamp<int64_t>(wanted_keys / page_size, 1, in.table.dim(1));
  const int64_t keys = pages * page_size;
  const Value first_page = lowest / page_size;
  const Value steps = reduce_all(Fold::max, (highest - first_page * page_size + keys) / keys);
  const auto step = [&](Value index, const Values& state) {
    const Value page = first_page + index * pages;
    const Value ids = in.page_at(segment, page + iota(q.builder(), {pages}));
    const Value key = page * page_size + iota(q.builder(), {keys});
    const auto gathered = [&](Value pool) {
      const Value rows = transpose(from_pool_rows(take(pool, ids), spec.head_dim, q.type()), {0, 2, 1, 3, 4});
      return reshape(rows, {tiles, kv_heads, keys, spec.head_dim});
    };
    const auto by_query = [&](Value bounds) { return reshape(bounds, {tiles, 1, 1, tile, 1}); };
    const Value by_key = reshape(key, {tiles, 1, 1, 1, keys});
    const Value scores = where((by_key >= by_query(first_keys)) & (by_key <= by_query(last_keys)),
                               tile_scores(q, gathered(in.key_pool), spec), -kEndless);
    // Rows that the sequence has not filled may hold anything, and 0 times a NaN is not 0.
    const Value is_filled = reshape((key >= lowest) & (key <= highest), {tiles, 1, keys, 1});
    return softmax_step(state, scores, where(is_filled, gathered(in.value_pool), 0));
  };
  Values results = softmax_end(repeat(steps, pieces_in(in.table.dim(1), pages), softmax_start(q), step));
  for (Value& result : results) result = take_or(query_rows(result, tiles * tile), places);
  return results;
}

}  // namespace

void lower(Lowering& l, const op::CachedAttention& op) {
  const Spec heads = {{}, axis_in(l.spec(op.key_pool), 1, Axis::model)};
  const auto by_head = [&](const Tensor& tensor) {
    return Split{reshape(l.read(tensor), {tensor.rows(), -1, op.spec.head_dim}), heads};
  };
  const bool has_one_pool = !op.value_pool;
  const Body attend = [&](const Values& own) {
    PagedInputs in{own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]};
    const int64_t page_size = in.key_pool.dim(2);
    const Value pages =
        column(where(equal(in.segments, 0), -1, in.page_at(in.segments, in.positions / page_size)));
    const Value places = column(in.positions % page_size);
    in.key_pool = stored_in(in.key_pool, pages, places, in.k);
    in.value_pool = has_one_pool ? in.key_pool : stored_in(in.value_pool, pages, places, in.v);
    const Values results = attend_to_pages(in, op.spec, l.is_accelerator());
    return Values{results[0], in.key_pool, in.value_pool, results[1]};
  };
  const Values out = l.per_device({by_head(op.q),
                                   by_head(op.k),
                                   by_head(op.v),
                                   {l.read(op.segments)},
                                   {l.read(op.positions)},
                                   {l.read(op.page_table)},
                                   {l.read(op.key_pool), heads},
                                   {l.read(has_one_pool ? op.key_pool : op.value_pool), heads}},
                                  std::vector(4, heads), attend);
  l.write(op.y, out[0]);
  l.write(op.key_pool, out[1]);
  l.write(op.value_pool, out[2]);
  l.write(op.log_sums, out[3]);
}

}  // namespace shoal::xla
