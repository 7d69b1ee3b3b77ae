#include "shoal/backends/cpu/ops/attention_tiles.h"
#include "shoal/backends/cpu/ops/execute.h"

namespace shoal::cpu {
namespace {

struct HeadLayout {
  HeadLayout(const Tensor& q, const Tensor& k, int64_t head_dim)
      : heads(q.columns() / head_dim), group(q.columns() / k.columns()), head_dim(head_dim) {}

  // One head's columns of a tensor shaped like q, from a segment's first row on.
  Matrix of_query(const Tensor& tensor, const Run& segment, int64_t head) const {
    return matrix(tensor).from(segment.first, head * head_dim);
  }
  Matrix of_key(const Tensor& tensor, const Run& segment, int64_t head) const {
    return of_query(tensor, segment, head / group);
  }

  int64_t heads;
  int64_t group;
  int64_t head_dim;
};

// The segments that are not padding, longest first so that threads finish together.
// Zeroes the padding's rows of `outputs`.
std::vector<Run> real_segments(const Tensor& ids, std::initializer_list<Tensor> outputs) {
  std::vector<Run> segments;
  for (const Run& run : runs_of(ids)) {
    if (run.id != 0) {
      segments.push_back(run);
      continue;
    }
    for (const Tensor& output : outputs) set_zero(matrix(output).at(run.first), run.count * output.columns());
  }
  std::ranges::stable_sort(segments, [](const Run& a, const Run& b) { return a.count > b.count; });
  return segments;
}

QueryTile tile_at(const Matrix& q, const Run& segment, int64_t position, const op::AttentionSpec& spec) {
  return {q.from(position), std::min(kQueryTile, segment.count - position), position, spec};
}

template <class Visit>
void for_each_key_tile(const QueryTile& queries, const Visit& visit) {
  const KeyRange all = queries.visible();
  for (int64_t first = all.first; first < all.end; first += kKeyTile) {
    visit(KeyRange{first, std::min(first + kKeyTile, all.end)});
  }
}

// The backward pass of one head of one segment. dk and dv are f32 and this head's own.
struct HeadBackward {
  static constexpr int64_t kScratchTiles = 4;

  void run_tile(const QueryTile& queries) const {
    const Kernels& kernels = device.kernels();
    const int64_t head_dim = queries.spec.head_dim;
    std::array<float, kQueryTile> deltas;
    for (int64_t row = 0; row < queries.rows; ++row) {
      deltas[row] = kernels.dot(y.at(queries.position + row), dy.at(queries.position + row), head_dim);
    }
    const Matrix totals = scratch.head_rows(thread);
    set_zero(totals.origin, queries.rows * head_dim);
    for_each_key_tile(queries, [&](KeyRange keys) { add_keys(queries, keys, deltas.data()); });
    for (int64_t row = 0; row < queries.rows; ++row) {
      kernels.scale_add(queries.spec.scale, totals.at(row), {}, dq.at(queries.position + row), head_dim);
    }
  }

  void add_keys(const QueryTile& queries, KeyRange keys, const float* deltas) const {
    const int64_t rows = queries.rows;
    const int64_t head_dim = queries.spec.head_dim;
    const float scale = queries.spec.scale;
    const Matrix scores = scratch.scores(thread, 0);
    const Matrix dp = scratch.scores(thread, 1);
    const Matrix p = queries.q.origin.bf16 ? scratch.scores(thread, 2, true) : scores;
    const Matrix dscores = queries.q.origin.bf16 ? scratch.scores(thread, 3, true) : dp;
    const Matrix tile_dy = dy.from(queries.position);
    const Matrix tile_k = k.from(keys.first);

    device.multiply({rows, keys.size(), {queries.q, tile_k.transposed(), head_dim}, {}, scale, {}, scores},
                    thread);
    device.multiply({rows, keys.size(), {tile_dy, v.from(keys.first).transposed(), head_dim}, {}, 1, {}, dp},
                    thread);
    for (int64_t row = 0; row < rows; ++row) {
      const KeyRange seen = queries.visible(row, keys);
      const auto f32 = [](Floats at) { return static_cast<const float*>(at.data); };
      device.kernels().softmax_backward(f32(scores.at(row, seen.first)),
                                        *f32(log_sums.at(queries.position + row)),
                                        f32(dp.at(row, seen.first)), deltas[row], p.at(row, seen.first),
                                        dscores.at(row, seen.first), seen.size());
      zero_outside(p.at(row), seen, keys.size());
      zero_outside(dscores.at(row), seen, keys.size());
    }
    const auto add_to = [&](const Matrix& sums, int64_t count, const Term& term, float factor) {
      device.multiply({count, head_dim, term, {}, factor, sums, sums}, thread);
    };
    add_to(scratch.head_rows(thread), rows, {dscores, tile_k, keys.size()}, 1);
    add_to(dk.from(keys.first), keys.size(), {dscores.transposed(), queries.q, rows}, scale);
    add_to(dv.from(keys.first), keys.size(), {p.transposed(), tile_dy, rows}, 1);
  }

  Device& device;
  int thread;
  const TileScratch& scratch;
  Matrix k, v, y, dy, log_sums, dq, dk, dv;
};

// Sums the gradients of the query heads that share each KV head. `per_head` is [heads, T, head_dim].
void sum_groups(Device& device, const HeadLayout& layout, const Tensor& per_head, const Tensor& out) {
  const int64_t tokens = out.rows();
  device.for_each_row(tokens, layout.heads * layout.head_dim, [&](int64_t token) {
    for (int64_t head = 0; head < layout.heads; ++head) {
      const Floats own = matrix(per_head).at(head * tokens + token);
      const Floats so_far =
          head % layout.group > 0 ? matrix(per_head).at((head - 1) * tokens + token) : Floats{};
      const bool is_last = (head + 1) % layout.group == 0;
      device.kernels().scale_add(1, own, so_far,
                                 is_last ? matrix(out).at(token, head / layout.group * layout.head_dim) : own,
                                 layout.head_dim);
    }
  });
}

}  // namespace

void execute(Device& device, const op::Attention& op) {
  const HeadLayout layout(op.q, op.k, op.spec.head_dim);
  std::vector<std::pair<Run, int64_t>> tiles;
  for (const Run& segment : real_segments(op.segments, {op.y, op.log_sums})) {
    for (int64_t tile = ceil_div(segment.count, kQueryTile) - 1; tile >= 0; --tile) {
      tiles.emplace_back(segment, tile * kQueryTile);
    }
  }
  const TileScratch scratch(device, RunningAttention::kScratchTiles, layout.head_dim);
  const auto tile_count = std::ssize(tiles);
  device.team().run(tile_count * layout.heads, [&](int64_t task, int thread) {
    const int64_t head = task / tile_count;
    const Run& segment = tiles[task % tile_count].first;
    const int64_t position = tiles[task % tile_count].second;
    const QueryTile queries = tile_at(layout.of_query(op.q, segment, head), segment, position, op.spec);
    RunningAttention attention(device, thread, scratch, queries);
    for_each_key_tile(queries, [&](KeyRange keys) {
      attention.add(layout.of_key(op.k, segment, head).from(keys.first),
                    layout.of_key(op.v, segment, head).from(keys.first), keys);
    });
    attention.finish(layout.of_query(op.y, segment, head).from(position));
    float* log_sums = data<float>(op.log_sums) + (segment.first + position) * layout.heads + head;
    for (int64_t row = 0; row < queries.rows; ++row) log_sums[row * layout.heads] = attention.log_sum(row);
  });
}

void execute(Device& device, const op::AttentionBackward& op) {
  const HeadLayout layout(op.q, op.k, op.spec.head_dim);
  const std::vector<Run> segments = real_segments(op.segments, {op.dq});
  const TileScratch scratch(device, HeadBackward::kScratchTiles, layout.head_dim);
  const Tensor dk = device.empty(DType::f32, {layout.heads, op.q.rows(), layout.head_dim});
  const Tensor dv = device.empty(DType::f32, dk.shape());
  device.zero(floats(dk), dk.size());
  device.zero(floats(dv), dv.size());
  device.team().run(std::ssize(segments) * layout.heads, [&](int64_t task, int thread) {
    const Run& segment = segments[task / layout.heads];
    const int64_t head = task % layout.heads;
    const int64_t own_row = head * op.q.rows() + segment.first;
    const HeadBackward backward{.device = device,
                                .thread = thread,
                                .scratch = scratch,
                                .k = layout.of_key(op.k, segment, head),
                                .v = layout.of_key(op.v, segment, head),
                                .y = layout.of_query(op.y, segment, head),
                                .dy = layout.of_query(op.dy, segment, head),
                                .log_sums = matrix(op.log_sums).from(segment.first, head),
                                .dq = layout.of_query(op.dq, segment, head),
                                .dk = matrix(dk).from(own_row),
                                .dv = matrix(dv).from(own_row)};
    for (int64_t position = 0; position < segment.count; position += kQueryTile) {
      backward.run_tile(tile_at(layout.of_query(op.q, segment, head), segment, position, op.spec));
    }
  });
  sum_groups(device, layout, dk, op.dk);
  sum_groups(device, layout, dv, op.dv);
}

}  // namespace shoal::cpu
