// A batch on the backend: one flat run of tokens, with its structure in tensors.
#pragma once

#include <optional>
#include <span>

#include "shoal/data/example.h"
#include "shoal/tensor/backend.h"

namespace shoal {

// Beyond this many tokens a pass takes more memory and is no faster.
constexpr int64_t kFastPassTokens = 1024;

struct TokenPlace {
  int32_t position = 0;
  int32_t length = 0;  // of its sequence, as far as that is known
};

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
};

// Where each example's first token lies, and last the size of the batch. The examples are end to end, except
// that a backend that compiles gets them in padded shards.
std::vector<int64_t> batch_rows(const Backend& backend, std::span<const Example> examples,
                                int64_t padded_tokens = 0);

// The examples at their batch_rows, then padding up to `padded_tokens`. `own` are the tokens that this rank
// takes.
TokenBatch upload_examples(Backend& backend, std::span<const Example> examples, int64_t padded_tokens = 0,
                           std::optional<Range> own = {});

int64_t count_tokens(std::span<const Example> examples);
int64_t count_targets(std::span<const Example> examples);

}  // namespace shoal
