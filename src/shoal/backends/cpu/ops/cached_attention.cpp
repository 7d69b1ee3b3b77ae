#include <cmath>

#include "shoal/backends/cpu/ops/attention_tiles.h"
#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/backends/cpu/ops/paged_rows.h"

namespace shoal::cpu {
namespace {

// Up to this many tokens of a sequence, reading its cache for each costs less than gathering and packing it.
constexpr int64_t kMostLoneTokens = 4;

using SpanOffsets = std::array<int64_t, kMaxSpanKeys>;

KeyRange keys_seen_by(const op::CachedAttention& op, const Run& run) {
  return QueryTile{{}, run.count, data<int32_t>(op.positions)[run.first], op.spec}.visible();
}

void store_in_cache(Device& device, const op::CachedAttention& op, const PagedRows& cache) {
  device.for_each_row(op.k.rows(), 2 * op.k.columns(), [&](int64_t token) {
    const int32_t segment = data<int32_t>(op.segments)[token];
    for (int64_t head = 0; segment != 0 && head < cache.kv_heads(); ++head) {
      int64_t offset = 0;
      cache.locate(segment, head, data<int32_t>(op.positions)[token], 1, &offset);
      cache.write(matrix(op.k).at(token, head * op.spec.head_dim), data<char>(op.key_pool) + offset);
      cache.write(matrix(op.v).at(token, head * op.spec.head_dim), data<char>(op.value_pool) + offset);
    }
  });
}

// Copies the rows out of their pages, head after head, so that products can take whole tiles of them.
Tensor gather_from_cache(Device& device, const op::CachedAttention& op, const PagedRows& cache,
                         int32_t segment, KeyRange keys) {
  const Tensor gathered = device.empty(op.q.dtype(), {2, cache.kv_heads(), keys.size(), op.spec.head_dim});
  const Tensor scratch = device.empty(DType::f32, {device.team().size(), op.spec.head_dim + 16});
  device.team().run(2 * cache.kv_heads(), [&](int64_t part, int thread) {
    char* pool = data<char>(part < cache.kv_heads() ? op.key_pool : op.value_pool);
    const Matrix rows = matrix(gathered).from(part * keys.size());
    float* own = data<float>(scratch) + thread * scratch.columns();
    SpanOffsets offsets;
    for (int64_t first = 0; first < keys.size(); first += kMaxSpanKeys) {
      const int64_t count = std::min(kMaxSpanKeys, keys.size() - first);
      cache.locate(segment, part % cache.kv_heads(), keys.first + first, count, offsets.data());
      for (int64_t i = 0; i < count; ++i) cache.read(pool + offsets[i], rows.at(first + i), own);
    }
  });
  return gathered;
}

// Prefill: the tiles of training.
void attend_in_tiles(Device& device, const op::CachedAttention& op, const PagedRows& cache, const Run& run) {
  const int64_t head_dim = op.spec.head_dim;
  const int64_t group = op.q.columns() / op.k.columns();
  const int64_t position = data<int32_t>(op.positions)[run.first];
  const KeyRange held = keys_seen_by(op, run);
  const Tensor gathered = gather_from_cache(device, op, cache, run.id, held);
  const TileScratch scratch(device, RunningAttention::kScratchTiles, head_dim);
  const int64_t tiles = ceil_div(run.count, kQueryTile);
  device.team().run(cache.kv_heads() * group * tiles, [&](int64_t task, int thread) {
    const int64_t head = task / tiles;
    const int64_t row =
        (tiles - 1 - task % tiles) * kQueryTile;  // the longest first, so threads end together
    const QueryTile queries{matrix(op.q).from(run.first + row, head * head_dim),
                            std::min(kQueryTile, run.count - row), position + row, op.spec};
    RunningAttention attention(device, thread, scratch, queries);
    const KeyRange seen = queries.visible();
    for (int64_t first = seen.first; first < seen.end; first += kKeyTile) {
      const Matrix k = matrix(gathered).from(head / group * held.size() + first - held.first);
      attention.add(k, k.from(cache.kv_heads() * held.size()), {first, std::min(first + kKeyTile, seen.end)});
    }
    attention.finish(matrix(op.y).from(run.first + row, head * head_dim));
  });
}

// Decoding: a token's keys are cut into spans, so that even one sequence keeps every thread busy.
class LoneTokens {
 public:
  LoneTokens(Device& device, const op::CachedAttention& op, const PagedRows& cache)
      : device_(device),
        op_(op),
        cache_(cache),
        head_dim_(op.spec.head_dim),
        group_(op.q.columns() / op.k.columns()) {}

  void add(int64_t token, int32_t segment) {
    const KeyRange keys = keys_seen_by(op_, {token, 1, segment});
    const int64_t count = ceil_div(keys.size(), kMaxSpanKeys);
    const auto edge = [&](int64_t index) { return keys.first + keys.size() * index / count; };
    for (int64_t kv_head = 0; kv_head < cache_.kv_heads(); ++kv_head) {
      groups_.push_back({std::ssize(spans_), count, segment});
      for (int64_t i = 0; i < count; ++i) spans_.push_back({token, segment, kv_head, {edge(i), edge(i + 1)}});
    }
  }

  void run() {
    if (spans_.empty()) return;
    // A span's results, then its queries.
    parts_ = device_.empty(DType::f32, {std::ssize(spans_), group_ * (2 * head_dim_ + 2)});
    device_.team().run(std::ssize(spans_), [&](int64_t index, int) { attend(index); });
    device_.for_each_row(std::ssize(groups_), parts_.size() / std::ssize(groups_), [&](int64_t index) {
      for (int64_t head = 0; head < group_; ++head) join(groups_[index], head);
    });
  }

 private:
  struct Span {
    int64_t token;
    int32_t segment;
    int64_t kv_head;
    KeyRange keys;
  };

  float* part(int64_t span, int64_t head) const {
    return data<float>(parts_) + span * parts_.columns() + head * (head_dim_ + 2);
  }
  Floats heads_of(const Tensor& tensor, const Span& span) const {
    return matrix(tensor).at(span.token, span.kv_head * group_ * head_dim_);
  }

  void attend(int64_t index) const {
    const Span& span = spans_[index];
    float* q = part(index, group_);
    device_.kernels().scale_add(op_.spec.scale, heads_of(op_.q, span), {}, f32_at(q), group_ * head_dim_);
    SpanOffsets offsets;
    cache_.locate(span.segment, span.kv_head, span.keys.first, span.keys.size(), offsets.data());
    device_.kernels().attend({q, group_, head_dim_, cache_.format(), data<char>(op_.key_pool),
                              data<char>(op_.value_pool), offsets.data(), span.keys.size(), part(index, 0)});
  }

  void join(const Run& spans, int64_t head) const {
    const Kernels& kernels = device_.kernels();
    float* total = part(spans.first, head);
    float maximum = total[head_dim_];
    for (int64_t i = 1; i < spans.count; ++i)
      maximum = std::max(maximum, part(spans.first + i, head)[head_dim_]);
    float sum = 0;
    for (int64_t i = 0; i < spans.count; ++i) {
      const float* next = part(spans.first + i, head);
      const float share = std::exp(next[head_dim_] - maximum);
      sum += share * next[head_dim_ + 1];
      kernels.scale_add(share, f32_at(next), i == 0 ? Floats{} : f32_at(total), f32_at(total), head_dim_);
    }
    kernels.scale_add(1 / sum, f32_at(total), {}, heads_of(op_.y, spans_[spans.first]) + head * head_dim_,
                      head_dim_);
  }

  Device& device_;
  const op::CachedAttention& op_;
  const PagedRows& cache_;
  int64_t head_dim_;
  int64_t group_;
  std::vector<Span> spans_;
  std::vector<Run> groups_;  // the spans of each token and KV head
  Tensor parts_;
};

}  // namespace

void execute(Device& device, const op::CachedAttention& op) {
  const PagedRows cache(device.kernels(), op);
  const std::vector<Run> runs = runs_of(op.segments);
  for (const Run& run : runs) {
    if (run.id != 0) cache.check(run, data<int32_t>(op.positions));
  }
  store_in_cache(device, op, cache);
  LoneTokens lone(device, op, cache);
  for (const Run& run : runs) {
    if (run.id == 0) {
      set_zero(matrix(op.y).at(run.first), run.count * op.y.columns());
    } else if (run.count > kMostLoneTokens) {
      attend_in_tiles(device, op, cache, run);
    } else {
      for (int64_t i = 0; i < run.count; ++i) lone.add(run.first + i, run.id);
    }
  }
  lone.run();
}

}  // namespace shoal::cpu
