// Causal attention of a block of queries, a block of keys at a time, with no score matrix kept.
//
// Scores are computed as [keys, queries], so each lane holds one query: the softmax sums nothing across
// lanes, its result is already a packed panel, and keys and values are packed once for all their queries.
#pragma once

#include "shoal/backends/cpu/kernels/activations.h"
#include "shoal/backends/cpu/kernels/multiply.h"

namespace shoal::cpu {
namespace {

// Between the rows of whatever has a column for each query of a block.
constexpr int64_t kQueryPitch = head_pitch(kAttentionBlock);
constexpr float kHidden = -__builtin_inff();

SHOAL_INLINE Panels query_panels(float* origin) { return {origin, kQueryPitch, kTileColumns}; }
SHOAL_INLINE Matrix query_columns(float* origin) { return {f32_at(origin), kQueryPitch, 1}; }

// A packed block serves products along a key's elements, and products along the keys. Single words serve
// both; pairs are kept in each arrangement, in half of the block.
template <class Format>
struct PackedBlock {
  const float* origin;
  int64_t head_dim;

  SHOAL_INLINE int64_t pitch() const { return head_pitch(head_dim); }
  SHOAL_INLINE int64_t turned_offset() const {
    return Format::kPerWord == 2 ? block_floats(head_dim) / 2 : 0;
  }

  // A row for each key from `first` on.
  SHOAL_INLINE TileRows keys(int64_t first) const {
    const int64_t stride = pitch() / Format::kPerWord;
    return {reinterpret_cast<const Word*>(origin) + first * stride, stride, 1,
            divide_up(head_dim, Format::kPerWord)};
  }
  // A row for each element, along `count` keys from `first` on. Both are even.
  SHOAL_INLINE TileRows elements(int64_t first, int64_t count) const {
    return {reinterpret_cast<const Word*>(origin) + turned_offset() + first / Format::kPerWord * pitch(), 1,
            pitch(), count / Format::kPerWord};
  }
};

template <class Format>
void pack_block(const Matrix& rows, int64_t count, int64_t head_dim, float* block) {
  const PackedBlock<Format> layout{block, head_dim};
  // A query that sees no further may still be multiplied by the key after the last, with a weight of 0.
  if (count < kAttentionBlock) __builtin_memset(block, 0, block_floats(head_dim) * sizeof(float));
  pack_columns<Format>(rows, count, head_dim, {block + layout.turned_offset(), layout.pitch(), kTileColumns});
  for (int64_t row = 0; Format::kPerWord == 2 && row < count; ++row) {
    auto* to = reinterpret_cast<char*>(block + row * layout.pitch() / 2);
    __builtin_memcpy(to, rows.at(row).data, 2 * head_dim);
    if (head_dim % 2 != 0) __builtin_memset(to + 2 * head_dim, 0, 2);
  }
}

SHOAL_INLINE int64_t blocks_seen(const QueryBlock& queries) {
  return lesser(divide_up(queries.position + queries.rows, kAttentionBlock), queries.end_block);
}

// Fetches one of the packed `blocks`, if there is one of that number, over the tiles of a product.
SHOAL_INLINE Lookahead fetching_packed(const QueryBlock& queries, const float* blocks, int64_t block,
                                       int64_t rows, int64_t columns) {
  if (block < queries.first_block || block >= blocks_seen(queries)) return {};
  const float* origin = blocks + (block - queries.first_block) * block_floats(queries.head_dim);
  return {{f32_at(origin), head_pitch(queries.head_dim), 1},
          kAttentionBlock,
          head_pitch(queries.head_dim),
          divide_up(rows, kTileRows) * divide_up(columns, kTileColumns)};
}

// Where one panel of a QueryBlock meets one block of keys. Keys are counted from the block's start.
struct Meeting {
  SHOAL_INLINE Meeting(const QueryBlock& queries, int64_t column, int64_t block)
      : columns(divide_up(lesser(kTileColumns, queries.rows - column), kLanes) * kLanes),
        diagonal(queries.position + column - block * kAttentionBlock),
        window(queries.window),
        cap(queries.cap),
        offset((block - queries.first_block) * block_floats(queries.head_dim)) {
    first = window > 0 ? greater(diagonal + 1 - window, 0) / 2 * 2 : 0;
    const int64_t end = lesser(diagonal + lesser(kTileColumns, queries.rows - column), kAttentionBlock);
    count = (end + 1) / 2 * 2 - first;
  }

  // Caps the scores, and makes those that a query may not see kHidden. `scores` has a row for each key from
  // `first` on.
  SHOAL_INLINE void hide(float* scores) const {
    for (int64_t key = 0; cap > 0 && key < count; ++key) cap_scores(scores + key * kQueryPitch, columns, cap);
    const auto hide_rows = [&](int64_t from, int64_t to) SHOAL_INLINE_LAMBDA {
      const auto reach = static_cast<uint32_t>(window > 0 ? lesser(window, INT32_MAX) : INT32_MAX);
      for (int64_t key = greater(from, first); key < lesser(to, first + count); ++key) {
        for (int64_t lane = 0; lane < columns; lane += kLanes) {
          float* at = scores + (key - first) * kQueryPitch + lane;
          const Ints distance = lane_numbers(kEachLane) + static_cast<int32_t>(diagonal + lane - key);
          write(at, __builtin_bit_cast(Words, distance) < reach ? read<Vec>(at) : splat(kHidden));
        }
      }
    };
    hide_rows(diagonal + 1, kAttentionBlock);
    if (window > 0) hide_rows(0, diagonal + columns - window);
  }

  int64_t columns;   // in whole vectors
  int64_t diagonal;  // the key at the first query's position
  int64_t window;
  float cap;
  int64_t offset;  // of the packed block
  int64_t first;   // of the keys that any of the queries sees; even
  int64_t count;   // even; not positive if there are none
};

// Stores the words that two neighbouring keys make, as row `key` of a panel along the keys.
template <class Format>
SHOAL_INLINE void write_key_pair(float* column, int64_t key, Vec first, Vec second) {
  if constexpr (Format::kPerWord == 2) {
    write(column + key / 2 * kQueryPitch, Format::words_of(Format::narrow(first), Format::narrow(second)));
  } else {
    write(column + key * kQueryPitch, first);
    write(column + (key + 1) * kQueryPitch, second);
  }
}

// out = sums' * factors, for sums with a row for each element and a factor for each query.
void write_by_query(const float* sums, const float* factors, int64_t rows, int64_t head_dim,
                    const Matrix& out) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    const Vec factor = read<Vec>(factors + row);
    for_each_vector(head_dim, [&](int64_t element, int64_t count) SHOAL_INLINE_LAMBDA {
      Vec square[kLanes];
      SHOAL_UNROLL
      for (int64_t i = 0; i < kLanes; ++i)
        square[i] = i < count ? read<Vec>(sums + (element + i) * kAttentionBlock + row) * factor : Vec{};
      transpose(square);
      for (int64_t i = 0; i < lesser(kLanes, rows - row); ++i)
        store(out.at(row + i), element, count, square[i]);
    });
  }
}

// The softmax of each query so far, and its values weighted by exp(score - maximum).
struct RunningSoftmax {
  float maxima[kAttentionBlock];
  float sums[kAttentionBlock];
  float* totals;  // [head_dim, kAttentionBlock]
};

// Turns the scores of one vector of queries into their weights, and rescales what came before.
template <class Format>
SHOAL_INLINE void weigh_scores(float* scores, int64_t keys, int64_t head_dim, int64_t query,
                               RunningSoftmax& state) {
  const Vec before = read<Vec>(state.maxima + query);
  Vec even = before;
  Vec odd = before;
  for (int64_t key = 0; key < keys; key += 2) {
    even = larger(even, read<Vec>(scores + key * kQueryPitch));
    odd = larger(odd, read<Vec>(scores + (key + 1) * kQueryPitch));
  }
  const Vec maximum = larger(even, odd);
  Vec sum{};
  for (int64_t key = 0; key < keys; key += 2) {
    const Vec first = decay(read<Vec>(scores + key * kQueryPitch) - maximum);
    const Vec second = decay(read<Vec>(scores + (key + 1) * kQueryPitch) - maximum);
    sum += first + second;
    write_key_pair<Format>(scores, key, first, second);
  }
  const Vec rescale = decay(before - maximum);
  write(state.maxima + query, maximum);
  write(state.sums + query, read<Vec>(state.sums + query) * rescale + sum);
  for (int64_t element = 0; element < head_dim; ++element) {
    float* total = state.totals + element * kAttentionBlock + query;
    write(total, read<Vec>(total) * rescale);
  }
}

template <class Format>
void attend_in_blocks(const QueryBlock& queries, float* scratch) {
  const int64_t head_dim = queries.head_dim;
  float* scores = scratch;
  const Panels q =
      dense_panels(scores + block_floats(kAttentionBlock), divide_up(head_dim, Format::kPerWord));
  RunningSoftmax state{.totals = q.origin + block_floats(head_dim)};
  for (float& maximum : state.maxima) maximum = -__FLT_MAX__;
  __builtin_memset(state.totals, 0, head_dim * kAttentionBlock * sizeof(float));
  pack_columns<Format>(queries.q.transposed(), head_dim, queries.rows, q);

  const int64_t first_key = queries.window > 0 ? greater(queries.position + 1 - queries.window, 0) : 0;
  for (int64_t block = first_key / kAttentionBlock; block < blocks_seen(queries); ++block) {
    Lookahead next_keys = fetching_packed(queries, queries.keys, block + 1, kAttentionBlock, queries.rows);
    Lookahead next_values = fetching_packed(queries, queries.values, block + 1, head_dim, queries.rows);
    for (int64_t column = 0; column < queries.rows; column += kTileColumns) {
      const Meeting meeting(queries, column, block);
      if (meeting.count <= 0) continue;
      multiply_words<Format>(PackedBlock<Format>{queries.keys + meeting.offset, head_dim}.keys(meeting.first),
                             meeting.count, q.from(0, column),
                             {{}, query_columns(scores), queries.scale, meeting.columns}, next_keys);
      meeting.hide(scores);
      for (int64_t lane = 0; lane < meeting.columns; lane += kLanes)
        weigh_scores<Format>(scores + lane, meeting.count, head_dim, column + lane, state);
      const Matrix totals{f32_at(state.totals + column), kAttentionBlock, 1};
      multiply_words<Format>(PackedBlock<Format>{queries.values + meeting.offset, head_dim}.elements(
                                 meeting.first, meeting.count),
                             head_dim, query_panels(scores), {totals, totals, 1, meeting.columns},
                             next_values);
    }
  }
  for (int64_t row = 0; row < queries.rows; ++row) {
    if (queries.log_sums.origin)
      write(queries.log_sums.at(row).data, state.maxima[row] + __builtin_logf(state.sums[row]));
    state.sums[row] = 1 / state.sums[row];
  }
  write_by_query(state.totals, state.sums, queries.rows, head_dim, queries.y);
}

template <bool kUsePairs>
void pack_head(const Matrix& rows, int64_t count, int64_t head_dim, bool bf16, float* block) {
  (bf16 ? pack_block<Bf16Format<kUsePairs>> : pack_block<SingleFormat>)(rows, count, head_dim, block);
}

template <bool kUsePairs>
void attend_block(const QueryBlock& queries, float* scratch) {
  (queries.bf16 ? attend_in_blocks<Bf16Format<kUsePairs>> : attend_in_blocks<SingleFormat>)(queries, scratch);
}

}  // namespace
}  // namespace shoal::cpu
