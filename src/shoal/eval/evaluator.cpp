#include "shoal/eval/evaluator.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace shoal {

double EvalScores::perplexity() const { return std::exp(loss()); }

double EvalScores::bits_per_byte() const {
  return target_bytes > 0 ? summed_loss / std::numbers::ln2 / static_cast<double>(target_bytes) : NAN;
}

void EvalScores::operator+=(const EvalScores& other) {
  summed_loss += other.summed_loss;
  targets += other.targets;
  correct += other.correct;
  target_bytes += other.target_bytes;
}

EvalScores scores_of(std::span<const Example> examples, const Predictions& predictions, int64_t first_token) {
  const auto log_probs = std::span(predictions.log_probs).subspan(first_token, count_tokens(examples));
  const auto correct = std::span(predictions.correct).subspan(first_token, log_probs.size());
  EvalScores scores{std::accumulate(log_probs.begin(), log_probs.end(), 0.0, std::minus()),
                    count_targets(examples), std::ranges::count(correct, 1)};
  for (const Example& example : examples) scores.target_bytes += example.target_bytes;
  return scores;
}

// A pipeline's stages are all busy only when there are several passes for each.
Evaluator::Evaluator(Score score, const Mesh& mesh, std::optional<int64_t> micro_batch,
                     std::optional<Backend::Compilation> compilation, bool shares_prefixes)
    : score_(std::move(score)),
      passes_(mesh.size_along(batch_axes()) * (8 * mesh.size_along({"pipeline"}) - 7)),
      micro_batch_(micro_batch),
      sharing_{shares_prefixes} {
  if (compilation)
    passes_ *= compilation->shards * (micro_batch ? 1 : compilation->pass_tokens / kFastPassTokens);
}

// Once the tree has the example.
bool Evaluator::has_room_for(const Example& example, int64_t rows_before) const {
  // Repeated examples take no rows at all.
  constexpr int64_t kMostInPass = 256;
  const int64_t count = std::ssize(waiting_);
  const bool has_too_many = sharing_.is_on && count >= kMostInPass * passes_;
  const bool shares = tree_.size() < rows_before + std::ssize(example.inputs);
  if (micro_batch_)
    return count < *micro_batch_ * passes_ || (shares && !has_too_many && tree_.size() <= most_rows_);
  if (count < passes_) return true;
  const int64_t most = shares ? most_scored_rows(std::ssize(waiting_[0].inputs), true) : kFastPassTokens;
  return !has_too_many && tree_.size() <= most * passes_;
}

void Evaluator::add(Example example) {
  const int64_t rows_before = tree_.size();
  tree_.add(example);
  if (!example.continues_group && !has_room_for(example, rows_before)) {
    finish();
    tree_.add(example);
  }
  if (std::ssize(waiting_) < micro_batch_.value_or(0) * passes_) most_rows_ += std::ssize(example.inputs);
  waiting_.push_back(std::move(example));
}

const EvalScores& Evaluator::finish() {
  if (waiting_.empty()) return scores_;
  scores_ += score_(waiting_);
  waiting_.clear();
  tree_ = PrefixTree(sharing_);
  most_rows_ = 0;
  return scores_;
}

}  // namespace shoal
