#include "shoal/backends/cpu/ops/chunk_attention.h"

#include <cmath>

namespace shoal::cpu {
namespace {

constexpr int64_t kMostChunkRows = 128;
constexpr int64_t kMostChunkQueries = 512;  // rows, times the heads that share their keys
constexpr int64_t kLeastPastBlocks = 4;
constexpr int64_t kSpanBlocks = 8;  // so that they stay in a core's cache

// Whole blocks before the chunk are cut into spans, which every query sees. The rest is the last span.
class Chunk {
 public:
  Chunk(Device& device, const op::CachedAttention& op, const QueryRun& run)
      : device_(device),
        op_(op),
        run_(run),
        head_dim_(op.spec.head_dim),
        kv_heads_(op.k.columns() / head_dim_),
        group_(op.q.columns() / op.k.columns()),
        past_blocks_(run.position / kAttentionBlock),
        past_spans_(2 * ceil_div(past_blocks_, 2 * kSpanBlocks)),
        is_bf16_(op.q.dtype() == DType::bf16),
        parts_(device.empty(DType::f32, {(past_spans_ + 1) * kv_heads_, queries() * (head_dim_ + 1)})) {}

  void run(const PackedHeads::Reader& read) const {
    const int64_t own = attention_scratch_floats(head_dim_) + 2 * kSpanBlocks * block_floats(head_dim_) +
                        ceil_div(queries(), kAttentionBlock) * block_floats(head_dim_);
    const Tensor scratch = device_.empty(DType::f32, {device_.team().size(), own});
    device_.team().run(parts_.rows(), [&](int64_t task, int thread) {
      attend(task / kv_heads_, task % kv_heads_, read, data<float>(scratch) + thread * own);
    });
    device_.for_each_row(kv_heads_ * queries(), (past_spans_ + 1) * head_dim_,
                         [&](int64_t index) { join(index / queries(), index % queries()); });
  }

 private:
  // Of one KV head: all rows of its first head, then of the next.
  int64_t queries() const { return group_ * run_.rows; }

  Floats query_in(const Tensor& tensor, int64_t kv_head, int64_t query, int64_t width) const {
    return matrix(tensor).at(run_.first_row + query % run_.rows,
                             (kv_head * group_ + query / run_.rows) * width);
  }

  // A row for each query: its result over the span, then the log of its weights' sum.
  Matrix part(int64_t span, int64_t kv_head) const {
    return {matrix(parts_).at(span * kv_heads_ + kv_head), head_dim_ + 1, 1};
  }

  void attend(int64_t span, int64_t kv_head, const PackedHeads::Reader& read, float* scratch) const {
    const Kernels& kernels = device_.kernels();
    const bool is_last = span == past_spans_;
    const int64_t length = run_.position + run_.rows;
    const int64_t first = past_blocks_ * span / past_spans_;
    const int64_t end = is_last ? ceil_div(length, kAttentionBlock) : past_blocks_ * (span + 1) / past_spans_;
    const int64_t pitch = block_floats(head_dim_);
    float* keys = scratch + attention_scratch_floats(head_dim_);
    float* values = keys + kSpanBlocks * pitch;
    for (int64_t block = first; block < end; ++block) {
      const int64_t position = block * kAttentionBlock;
      for (const bool are_values : {false, true}) {
        const HeadRows rows{run_, kv_head, are_values, position,
                            std::min(kAttentionBlock, length - position)};
        kernels.pack_head(read(rows, scratch), rows.count, head_dim_, is_bf16_,
                          (are_values ? values : keys) + (block - first) * pitch);
      }
    }
    const Matrix q{{values + kSpanBlocks * pitch, is_bf16_}, head_dim_, 1};
    for (int64_t query = 0; query < queries(); ++query)
      kernels.scale_add(1, query_in(op_.q, kv_head, query, head_dim_), {}, q.at(query), head_dim_);

    // Only the last span has a mask, for which a block must be of one head.
    const int64_t together = is_last ? run_.rows : queries();
    for (int64_t query = 0, rows = 0; query < queries(); query += rows) {
      rows = std::min(kAttentionBlock, together - query % together);
      kernels.attend_block({.q = q.from(query, 0),
                            .rows = rows,
                            .position = run_.position + query % together - first * kAttentionBlock,
                            .head_dim = head_dim_,
                            .scale = op_.spec.scale,
                            .cap = op_.spec.cap,
                            .bf16 = is_bf16_,
                            .keys = keys,
                            .values = values,
                            .y = part(span, kv_head).from(query, 0),
                            .log_sums = part(span, kv_head).from(query, head_dim_),
                            .end_block = end - first},
                           scratch);
    }
  }

  void join(int64_t kv_head, int64_t query) const {
    const auto row = [&](int64_t span) { return static_cast<float*>(part(span, kv_head).at(query).data); };
    float maximum = row(0)[head_dim_];
    for (int64_t span = 1; span <= past_spans_; ++span) maximum = std::max(maximum, row(span)[head_dim_]);
    const Floats total = f32_at(row(0));
    float sum = 0;
    for (int64_t span = 0; span <= past_spans_; ++span) {
      const float share = std::exp(row(span)[head_dim_] - maximum);
      sum += share;
      device_.kernels().scale_add(share, f32_at(row(span)), span == 0 ? Floats{} : total, total, head_dim_);
    }
    device_.kernels().scale_add(1 / sum, total, {}, query_in(op_.y, kv_head, query, head_dim_), head_dim_);
    if (op_.log_sums)
      *static_cast<float*>(query_in(op_.log_sums, kv_head, query, 1).data) = maximum + std::log(sum);
  }

  Device& device_;
  const op::CachedAttention& op_;
  const QueryRun& run_;
  int64_t head_dim_;
  int64_t kv_heads_;
  int64_t group_;
  int64_t past_blocks_;
  int64_t past_spans_;  // even, and the same whatever the number of threads
  bool is_bf16_;
  Tensor parts_;
};

}  // namespace

bool is_short_chunk(const op::CachedAttention& op, const QueryRun& run) {
  return op.spec.window == 0 && run.position >= kLeastPastBlocks * kAttentionBlock &&
         run.rows <= kMostChunkRows && run.rows * op.q.columns() <= kMostChunkQueries * op.k.columns();
}

void attend_chunk(Device& device, const op::CachedAttention& op, const QueryRun& run,
                  const PackedHeads::Reader& read) {
  Chunk(device, op, run).run(read);
}

}  // namespace shoal::cpu
