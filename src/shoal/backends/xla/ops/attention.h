// The ways to compute attention on one device's tokens and heads.
#pragma once

#include "shoal/backends/xla/ops/lower.h"

namespace shoal::xla {

// q, y and dy are [T, heads, head_dim], k and v [T, kv_heads, head_dim], log_sums [T, heads].
struct AttentionInputs {
  Value q, k, v, segments;
  Value y, log_sums, dy;  // for the backward pass
};

// Forward gives y and log_sums; backward gives dq, dk and dv.
Values blockwise_attention(const AttentionInputs& in, const op::AttentionSpec& spec, int64_t block);
Values blockwise_attention_backward(const AttentionInputs& in, const op::AttentionSpec& spec, int64_t block);
Values cudnn_attention(const AttentionInputs& in, const op::AttentionSpec& spec, const SegmentRows& rows);
Values cudnn_attention_backward(const AttentionInputs& in, const op::AttentionSpec& spec,
                                const SegmentRows& rows);

// Tiles of queries are [tiles, kv_heads, group, queries, head_dim], and of keys [tiles, kv_heads, keys,
// head_dim]. The rows are padded to whole tiles, and cut back to `tokens`.
Value query_tiles(Value rows, int64_t kv_heads, int64_t tile);
Value query_rows(Value tiles, int64_t tokens);
Value tile_scores(Value q, Value k);
// Scaled and capped.
Value tile_scores(Value q, Value k, const op::AttentionSpec& spec);

// A softmax taken a block of keys at a time. Its state is each query's largest score, total weight and
// weighted sum of values.
Values softmax_start(Value q);
// Scores are -infinity where a key is hidden.
Values softmax_step(const Values& state, Value scores, Value v);
// y and log_sums, which are zeros for a query that saw no key.
Values softmax_end(const Values& state);

}  // namespace shoal::xla
