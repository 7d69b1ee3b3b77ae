#include <array>
#include <cmath>
#include <utility>

#include "shoal/backends/cpu/ops/chunk_attention.h"
#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/backends/cpu/ops/packed_heads.h"
#include "shoal/backends/cpu/ops/paged_rows.h"

namespace shoal::cpu {
namespace {

// Up to this many tokens of a sequence, reading its cache for each costs less than gathering and packing it.
constexpr int64_t kMostLoneTokens = 4;

constexpr int64_t kMostPackedKeys = 512;

using SpanOffsets = std::array<int64_t, kMaxSpanKeys>;

const Tensor& values_of(const op::CachedAttention& op) { return op.value_pool ? op.value_pool : op.key_pool; }

void store_in_cache(Device& device, const op::CachedAttention& op, const PagedRows& cache) {
  device.for_each_row(op.k.rows(), 2 * op.k.columns(), [&](int64_t token) {
    const int32_t segment = data<int32_t>(op.segments)[token];
    for (int64_t head = 0; segment != 0 && head < cache.kv_heads(); ++head) {
      int64_t offset = 0;
      cache.locate(segment, head, data<int32_t>(op.positions)[token], 1, &offset);
      cache.write(matrix(op.k).at(token, head * op.spec.head_dim), data<char>(op.key_pool) + offset);
      if (op.value_pool)
        cache.write(matrix(op.v).at(token, head * op.spec.head_dim), data<char>(op.value_pool) + offset);
    }
  });
}

PackedHeads::Reader page_reader(const op::CachedAttention& op, const PagedRows& cache) {
  return [&op, &cache](const HeadRows& rows, float* room) {
    const int64_t head_dim = op.spec.head_dim;
    const Matrix gathered{{room, op.q.dtype() == DType::bf16}, head_dim, 1};
    char* pool = data<char>(rows.are_values ? values_of(op) : op.key_pool);
    // What lies before the window is never weighed, and need not hold numbers.
    const int64_t unseen =
        std::max<int64_t>(op::first_visible(rows.run.position, op.spec.window) - rows.position, 0);
    set_zero(gathered.origin, unseen * head_dim);
    SpanOffsets offsets;
    cache.locate(rows.run.id, rows.kv_head, rows.position, rows.count, offsets.data());
    for (int64_t i = unseen; i < rows.count; ++i) cache.prefetch(pool + offsets[i]);
    for (int64_t i = unseen; i < rows.count; ++i)
      cache.read(pool + offsets[i], gathered.at(i), room + kAttentionBlock * head_dim);
    return gathered;
  };
}

// Prefill: the blocks of training, packed from the pages.
void attend_in_blocks(Device& device, const op::CachedAttention& op, const PagedRows& cache,
                      std::vector<QueryRun> runs) {
  if (runs.empty()) return;
  PackedHeads(device, op.q, cache.kv_heads(), op.spec, true, std::move(runs), page_reader(op, cache))
      .attend(op.y, op.log_sums);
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
    const int64_t position = data<int32_t>(op_.positions)[token];
    const int64_t first = op::first_visible(position, op_.spec.window);
    const int64_t count = ceil_div(position + 1 - first, kMaxSpanKeys);
    const auto edge = [&](int64_t index) { return first + (position + 1 - first) * index / count; };
    for (int64_t kv_head = 0; kv_head < cache_.kv_heads(); ++kv_head) {
      groups_.push_back({std::ssize(spans_), count, segment});
      for (int64_t i = 0; i < count; ++i)
        spans_.push_back({token, segment, kv_head, {edge(i), edge(i + 1) - edge(i)}});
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
    Range keys;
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
    cache_.locate(span.segment, span.kv_head, span.keys.first, span.keys.count, offsets.data());
    device_.kernels().attend({q, group_, head_dim_, cache_.format(), data<char>(op_.key_pool),
                              data<char>(values_of(op_)), offsets.data(), span.keys.count, part(index, 0),
                              op_.spec.cap});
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
    const Span& span = spans_[spans.first];
    if (op_.log_sums)
      data<float>(op_.log_sums)[span.token * op_.log_sums.columns() + span.kv_head * group_ + head] =
          maximum + std::log(sum);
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
  op.check(data<int32_t>(op.segments), data<int32_t>(op.positions), data<int32_t>(op.page_table));
  store_in_cache(device, op, cache);
  LoneTokens lone(device, op, cache);
  std::vector<QueryRun> prompts;
  int64_t packed_keys = 0;
  for (const Run& run : runs_of(op.segments)) {
    if (run.id == 0) {
      set_zero(matrix(op.y).at(run.first), run.count * op.y.columns());
      if (op.log_sums) set_zero(matrix(op.log_sums).at(run.first), run.count * op.log_sums.columns());
    } else if (run.count > kMostLoneTokens) {
      const QueryRun prompt{run.first, run.count, data<int32_t>(op.positions)[run.first], run.id};
      if (is_short_chunk(op, prompt)) {
        attend_chunk(device, op, prompt, page_reader(op, cache));
        continue;
      }
      prompts.push_back(prompt);
      // Short prompts share a job; long ones would hold too many packed keys at once.
      packed_keys += prompts.back().position + run.count;
      if (packed_keys < kMostPackedKeys) continue;
      attend_in_blocks(device, op, cache, std::exchange(prompts, {}));
      packed_keys = 0;
    } else {
      for (int64_t i = 0; i < run.count; ++i) lone.add(run.first + i, run.id);
    }
  }
  attend_in_blocks(device, op, cache, std::move(prompts));
  lone.run();
}

}  // namespace shoal::cpu
