// One forward step over the KV cache, for any mix of sequences being prefilled and decoded.
#pragma once

#include <optional>
#include <span>

#include "shoal/infer/request.h"
#include "shoal/models/model.h"

namespace shoal {

// Some consecutive tokens of one sequence, whose earlier tokens are already in its pages.
struct SequenceStep {
  std::span<const int32_t> tokens;
  int32_t position = 0;                         // of the first
  std::span<const std::vector<int32_t>> pages;  // a table for each group, with all that these attend to
  int32_t adapter = 0;                          // which of the model's adapters to use, or kNoAdapter
  const Draw* draw = nullptr;                   // if a token is to be chosen after the last
  bool log_prob = false;                        // of the chosen token
  std::span<const int32_t> targets;  // to be scored: the token that follows each of the first so many
  int64_t alternatives = 0;          // with each log-probability
  int32_t pool = 0;                  // which part of a cache that is split by batch the pages are in
  int32_t length = 0;                // of the sequence so far, with any of its prompt that is yet to come
  bool is_guess = false;             // it follows the step before, of the same sequence
  int32_t state_before = -1;         // the page of the recurrent state to go on from, unless the table has it
};

// On a backend that compiles, a lone stream's step with guesses is padded to this.
constexpr int64_t kCompiledGuessingRows = 8;

// A token is -1 where the logits were not numbers, or the draw allowed nothing.
struct StepResult {
  std::optional<ScoredToken> chosen;
  std::vector<ScoredToken> scores;
};

// The least sizes of a step's tensors. Steps without targets that fit in equal sizes run the very same
// operations.
struct StepPadding {
  int64_t tokens = 0;
  int64_t sequences = 0;
  int64_t pages = 0;
  int64_t adjustments = 0;
  bool masks = false;
  std::optional<int64_t> alternatives;  // log-probabilities, with this many
};

class Decoder {
 public:
  // `precision` is that of the activations.
  Decoder(Backend& backend, const Model& model, DType precision, KvLayout layout);
  virtual ~Decoder() = default;

  KvCache& cache() { return cache_; }

  // A result for each sequence. For a backend that compiles, the decoder chooses the padding itself.
  std::vector<StepResult> step(std::span<const SequenceStep> sequences, const StepPadding& asked = {});

 private:
  // The model's, unless this is one rank of a mesh, which has a stream only on the last stage.
  virtual std::optional<Var> forward(Pass& pass, std::span<const SequenceStep> sequences);
  virtual Tensor logits(Pass& pass, const Var& stream, const Tensor& rows);

  std::vector<ScoredToken> score(Pass& pass, const Var& stream, int32_t first_row,
                                 const SequenceStep& sequence);

  // The sizes of the bucket that holds a step, for a backend that compiles.
  StepPadding bucket_for(std::span<const SequenceStep> sequences, const Backend::Compilation& compilation);

  Backend& backend_;
  const Model& model_;
  DType precision_;
  KvCache cache_;
  bool has_batched_ = false;
};

}  // namespace shoal
