// How well a model predicts examples.
#pragma once

#include "shoal/parallel/batch_predictions.h"

namespace shoal {

struct EvalScores {
  double summed_loss = 0;  // in nats
  int64_t targets = 0;
  int64_t correct = 0;
  int64_t target_bytes = 0;

  void operator+=(const EvalScores& other);
  double loss() const { return summed_loss / static_cast<double>(targets); }
  double perplexity() const;
  double token_accuracy() const { return static_cast<double>(correct) / static_cast<double>(targets); }
  // NaN without a tokenizer, when no bytes are known.
  double bits_per_byte() const;
};

// `first_token` is the place of the examples among those that were predicted.
EvalScores scores_of(std::span<const Example> examples, const Predictions& predictions,
                     int64_t first_token = 0);

// Gathers examples into lots that keep a mesh busy, and adds up their scores. A group stays in one lot.
class Evaluator {
 public:
  using Score = std::function<EvalScores(std::span<const Example>)>;

  Evaluator(Score score, const Mesh& mesh, std::optional<int64_t> micro_batch = {},
            std::optional<Backend::Compilation> compilation = {}, bool shares_prefixes = false);

  void add(Example example);
  // Of all the examples added.
  const EvalScores& finish();

 private:
  bool has_room_for(const Example& example, int64_t rows_before) const;

  Score score_;
  int64_t passes_;  // in a lot
  std::optional<int64_t> micro_batch_;
  std::vector<Example> waiting_;
  PrefixSharing sharing_;
  PrefixTree tree_{sharing_};  // of those
  int64_t most_rows_ = 0;      // that they would have if they shared nothing
  EvalScores scores_;
};

}  // namespace shoal
