// The gradients of attend_block.h. The scores are computed again, in the same arrangement.
#pragma once

#include "shoal/backends/cpu/kernels/attend_block.h"
#include "shoal/backends/cpu/kernels/rows.h"

namespace shoal::cpu {
namespace {

template <class Format>
class BlockBackward {
 public:
  BlockBackward(const QueryBlock& queries, const QueryBlockGradients& gradients, float* scratch)
      : queries_(queries), gradients_(gradients), head_dim_(queries.head_dim), free_(scratch) {
    for (int64_t row = 0; row < queries.rows; ++row) {
      deltas_[row] = dot(queries.y.at(row), gradients.dy.at(row), head_dim_);
      log_sums_[row] = read<float>(queries.log_sums.at(row).data);
    }
    // Lanes past the last query get weights of 0.
    for (int64_t row = queries.rows; row < kAttentionBlock; ++row) log_sums_[row] = __FLT_MAX__;
  }

  void add(int64_t block) {
    const auto fetching_sums = [&](const Matrix& sums) {
      return Lookahead(sums.from(block * kAttentionBlock), key_count(block), head_dim_,
                       divide_up(kAttentionBlock, kTileRows) * divide_up(queries_.rows, kTileColumns));
    };
    Lookahead dk = fetching_sums(gradients_.dk);
    Lookahead dv = fetching_sums(gradients_.dv);
    for (int64_t column = 0; column < queries_.rows; column += kTileColumns)
      add_to_queries(block, column, dk, dv);
    add_to_keys(block, weight_rows_, dy_rows_, {gradients_.dv, 1, queries_.values});
    add_to_keys(block, dscore_rows_, q_rows_, {gradients_.dk, queries_.scale, queries_.keys});
  }

 private:
  static constexpr bool kPairs = Format::kPerWord == 2;

  // Where a gradient is summed, with what factor, and the packed blocks that it is the gradient of.
  struct KeySums {
    Matrix sums;
    float scale;
    const float* blocks;
  };

  int64_t key_count(int64_t block) const {
    return lesser(kAttentionBlock, queries_.position + queries_.rows - block * kAttentionBlock);
  }
  float* take(int64_t floats) {
    free_ += floats;
    return free_ - floats;
  }
  Panels packed(const Matrix& b, int64_t depth, int64_t columns) {
    const int64_t words = divide_up(depth, Format::kPerWord);
    const Panels panels = dense_panels(take(words * divide_up(columns, kTileColumns) * kTileColumns), words);
    pack_columns<Format>(b, depth, columns, panels);
    return panels;
  }

  // Row `key` of a matrix whose words run along the queries.
  SHOAL_INLINE static void write_for_key(float* rows, int64_t key, int64_t query, Vec value) {
    if constexpr (kPairs) {
      write(reinterpret_cast<char*>(rows + key * kQueryPitch) + 2 * query, Format::narrow(value));
    } else {
      write(rows + key * kQueryPitch + query, value);
    }
  }

  // Also leaves the weights and the scores' gradients of these queries, with zeros for keys they do not see.
  void add_to_queries(int64_t block, int64_t column, Lookahead& dk, Lookahead& dv) {
    const Meeting meeting(queries_, column, block);
    const int64_t first = meeting.first;
    for (int64_t key = 0; key < kAttentionBlock; ++key) {
      for (int64_t lane = 0; (key < first || key >= first + meeting.count) && lane < meeting.columns;
           lane += kLanes) {
        write_for_key(weight_rows_, key, column + lane, Vec{});
        write_for_key(dscore_rows_, key, column + lane, Vec{});
      }
    }
    if (meeting.count <= 0) return;
    const PackedBlock<Format> keys{queries_.keys + meeting.offset, head_dim_};
    const PackedBlock<Format> values{queries_.values + meeting.offset, head_dim_};
    float* scores = scores_ + first * kQueryPitch + column;
    float* dweights = dweights_ + first * kQueryPitch + column;
    multiply_words<Format>(keys.keys(first), meeting.count, q_columns_.from(0, column),
                           {{}, query_columns(scores), queries_.scale, meeting.columns}, dv);
    meeting.hide(scores);
    multiply_words<Format>(values.keys(first), meeting.count, dy_columns_.from(0, column),
                           {{}, query_columns(dweights), 1, meeting.columns}, dk);
    for (int64_t lane = 0; lane < meeting.columns; lane += kLanes)
      through_softmax(scores + lane, dweights + lane, first, meeting.count, column + lane);
    const Matrix sums{f32_at(gradients_.dq_sums + column), kAttentionBlock, 1};
    multiply_words<Format>(keys.elements(first, meeting.count), head_dim_, query_panels(dweights),
                           {sums, sums, 1, meeting.columns}, dk);
  }

  // For one vector of queries. The scores' gradients replace `dweights`, as a panel along the keys.
  SHOAL_INLINE void through_softmax(const float* scores, float* dweights, int64_t first, int64_t count,
                                    int64_t query) const {
    const Vec log_sum = read<Vec>(log_sums_ + query);
    const Vec delta = read<Vec>(deltas_ + query);
    float* const weight_rows = weight_rows_;
    float* const dscore_rows = dscore_rows_;
    const float cap = queries_.cap;
    const auto dscore_of = [=](int64_t key) SHOAL_INLINE_LAMBDA {
      const Vec score = read<Vec>(scores + key * kQueryPitch);
      const Vec weight = decay(score - log_sum);
      Vec dscore = weight * (read<Vec>(dweights + key * kQueryPitch) - delta);
      if (cap > 0) dscore *= larger(1.0F - score * score / (cap * cap), Vec{});
      write_for_key(weight_rows, first + key, query, weight);
      if constexpr (kPairs) write_for_key(dscore_rows, first + key, query, dscore);
      return dscore;
    };
    for (int64_t key = 0; key < count; key += 2)
      write_key_pair<Format>(dweights, key, dscore_of(key), dscore_of(key + 1));
  }

  // sums += scale * rows * b, for the block's keys that exist.
  void add_to_keys(int64_t block, const float* rows, const Panels& b, const KeySums& to) const {
    const int64_t first_key = block * kAttentionBlock;
    const int64_t keys = key_count(block);
    Lookahead next = fetching_packed(queries_, to.blocks, block - 1, keys, head_dim_);
    const int64_t words = divide_up(queries_.rows, Format::kPerWord);
    // On the diagonal, each few keys skip the queries that come before them.
    const int64_t step = first_key == queries_.position ? 2 * kTileRows : keys;
    for (int64_t key = 0; key < keys; key += step) {
      const int64_t skipped = key / Format::kPerWord;
      const Matrix out = to.sums.from(first_key + key);
      multiply_words<Format>({reinterpret_cast<const Word*>(rows) + key * kQueryPitch + skipped, kQueryPitch,
                              1, words - skipped},
                             lesser(step, keys - key), b.from(skipped), {out, out, to.scale, head_dim_},
                             next);
    }
  }

  const QueryBlock& queries_;
  const QueryBlockGradients& gradients_;
  int64_t head_dim_;
  float* free_;
  float* scores_ = take(block_floats(kAttentionBlock));
  float* dweights_ = take(block_floats(kAttentionBlock));
  // Single words are the same whichever way a product runs, and so stay in place.
  float* weight_rows_ = kPairs ? take(block_floats(kAttentionBlock)) : scores_;
  float* dscore_rows_ = kPairs ? take(block_floats(kAttentionBlock)) : dweights_;
  Panels q_columns_ = packed(queries_.q.transposed(), head_dim_, queries_.rows);
  Panels dy_columns_ = packed(gradients_.dy.transposed(), head_dim_, queries_.rows);
  Panels q_rows_ = packed(queries_.q, queries_.rows, head_dim_);
  Panels dy_rows_ = packed(gradients_.dy, queries_.rows, head_dim_);
  float log_sums_[kAttentionBlock];
  float deltas_[kAttentionBlock] = {};
};

template <class Format>
void attend_in_blocks_backward(const QueryBlock& queries, const QueryBlockGradients& gradients,
                               float* scratch) {
  BlockBackward<Format> backward(queries, gradients, scratch);
  for (int64_t block = gradients.end_block - 1; block >= gradients.first_block; --block) backward.add(block);
  if (!gradients.dq.origin) return;
  float factors[kAttentionBlock];
  for (float& factor : factors) factor = queries.scale;
  write_by_query(gradients.dq_sums, factors, queries.rows, queries.head_dim, gradients.dq);
}

template <bool kUsePairs>
void attend_block_backward(const QueryBlock& queries, const QueryBlockGradients& gradients, float* scratch) {
  (queries.bf16 ? attend_in_blocks_backward<Bf16Format<kUsePairs>>
                : attend_in_blocks_backward<SingleFormat>)(queries, gradients, scratch);
}

}  // namespace
}  // namespace shoal::cpu
