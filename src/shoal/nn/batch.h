// A batch on the backend: one flat run of tokens, with its structure in tensors.
#pragma once

#include <optional>
#include <span>

#include "shoal/nn/prefix_tree.h"
#include "shoal/ops/segments.h"
#include "shoal/tensor/backend.h"

namespace shoal {

// Beyond this many tokens a pass takes more memory and is no faster.
constexpr int64_t kFastPassTokens = 1024;

struct TokenPlace {
  int32_t position = 0;
  int32_t length = 0;  // of its sequence, as far as that is known
};

// If few of the last block's outputs are read: their rows, and each row's place among them or -1. Both are
// i32.
struct ReadRows {
  Tensor rows, places;
};

// Absent unless skipping the other rows pays.
ReadRows upload_read_rows(Backend& backend, const std::vector<bool>& is_read);

// The tensors are i32, with a row for each token. Where ranks split a sequence, segments and examples cover
// all of it.
struct TokenBatch {
  Tensor tokens;
  Tensor positions;
  Tensor segments;                 // attention stays inside a run of equal ids; 0 is padding
  Tensor examples;                 // the same for what routing counts as one example
  Tensor targets;                  // for a loss
  Tensor token_keys;               // for dropout
  Tensor adapters;                 // where tokens differ in the adapter they use
  std::vector<TokenPlace> places;  // for layers that upload values of their own for each token
  // Where examples share rows; see op::Attention and op::Route.
  Tensor forks, members;
  ReadRows read;
  // The row of each of the examples' tokens, end to end, counted over all the ranks that split a sequence.
  std::vector<int64_t> token_rows;
  // This rank's rows that are not padding, in the order of their tokens. They are what stages hand on.
  std::vector<Range> filled;

  ops::Segments tree() const { return {segments, forks}; }
};

// The examples are end to end, without what they share, and then comes padding up to `padded_tokens`; but a
// backend that compiles gets them apart, in padded shards. The rank takes the `part`th of `parts` equal runs
// of the rows. With sharing, only the outputs of rows with targets may be read.
TokenBatch upload_examples(Backend& backend, std::span<const Example> examples, int64_t padded_tokens = 0,
                           const PrefixSharing& sharing = {}, int64_t parts = 1, int64_t part = 0);

int64_t count_tokens(std::span<const Example> examples);
int64_t count_targets(std::span<const Example> examples);

}  // namespace shoal
