// How well a model predicts examples.
#pragma once

#include "shoal/models/model.h"

namespace shoal {

struct EvalScores {
  double summed_loss = 0;  // in nats
  int64_t targets = 0;
  int64_t correct = 0;
  int64_t target_bytes = 0;

  double loss() const { return summed_loss / static_cast<double>(targets); }
  double perplexity() const;
  double token_accuracy() const { return static_cast<double>(correct) / static_cast<double>(targets); }
  // NaN without a tokenizer, when no bytes are known.
  double bits_per_byte() const;
};

class Evaluator {
 public:
  // A pass takes `micro_batch` examples, or by default as many as fill kFastPassTokens.
  Evaluator(Backend& backend, const Model& model, DType precision, std::optional<int64_t> micro_batch = {});

  void add(Example example);
  // Of all the examples added.
  const EvalScores& finish();

 private:
  Backend& backend_;
  const Model& model_;
  DType precision_;
  std::optional<int64_t> micro_batch_;
  std::vector<Example> waiting_;
  int64_t waiting_tokens_ = 0;
  EvalScores scores_;
};

}  // namespace shoal
