// One forward step over the KV cache, for any mix of sequences being prefilled and decoded.
#pragma once

#include <optional>
#include <span>

#include "shoal/infer/sampling.h"
#include "shoal/models/model.h"

namespace shoal {

// Some consecutive tokens of one sequence, whose earlier tokens are already in its pages.
struct SequenceStep {
  std::span<const int32_t> tokens;
  int32_t position = 0;            // of the first
  std::span<const int32_t> pages;  // enough for all its tokens so far, these included
  int32_t adapter = 0;             // which of the model's adapters to use, or -1 for none
  std::optional<Draw> draw;        // if a token is to be chosen after the last
};

// The least sizes of a step's tensors. Steps that fit in equal sizes run the very same operations.
struct StepPadding {
  int64_t tokens = 0;
  int64_t sequences = 0;
  int64_t pages = 0;
  int64_t adjustments = 0;
};

struct ChosenToken {
  int32_t token = 0;
  float log_prob = 0;
};

class Decoder {
 public:
  // `precision` is that of the activations and the cache, which holds at least `cache_tokens`.
  Decoder(Backend& backend, const Model& model, DType precision, int64_t cache_tokens);

  int64_t page_size() const { return cache_.layout().page_size; }
  int64_t pages() const { return cache_.pools(0).keys.rows(); }

  // A token for each sequence that has a draw, in order. Throws Error if the logits are not numbers.
  std::vector<ChosenToken> step(std::span<const SequenceStep> sequences, const StepPadding& padding = {});

 private:
  Backend& backend_;
  const Model& model_;
  DType precision_;
  KvCache cache_;
};

}  // namespace shoal
