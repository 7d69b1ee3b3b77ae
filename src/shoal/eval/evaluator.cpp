#include "shoal/eval/evaluator.h"

#include <cmath>
#include <numbers>

namespace shoal {

double EvalScores::perplexity() const { return std::exp(loss()); }

double EvalScores::bits_per_byte() const {
  return target_bytes > 0 ? summed_loss / std::numbers::ln2 / static_cast<double>(target_bytes) : NAN;
}

Evaluator::Evaluator(Backend& backend, const Model& model, DType precision,
                     std::optional<int64_t> micro_batch)
    : backend_(backend), model_(model), precision_(precision), micro_batch_(micro_batch) {}

void Evaluator::add(Example example) {
  const bool is_full = micro_batch_ ? std::ssize(waiting_) >= *micro_batch_
                                    : waiting_tokens_ + std::ssize(example.inputs) > kFastPassTokens;
  if (is_full) finish();
  waiting_tokens_ += std::ssize(example.inputs);
  waiting_.push_back(std::move(example));
}

const EvalScores& Evaluator::finish() {
  if (waiting_.empty()) return scores_;
  Tape tape(backend_, Tape::Mode::forward_only);
  Pass pass{tape, upload_examples(backend_, waiting_), precision_};
  const ops::TokenScores tokens = model_.loss(pass, model_.forward(pass));
  for (const float loss : backend_.download_floats(tokens.losses)) scores_.summed_loss += loss;
  for (const int32_t correct : backend_.download_ints(tokens.correct)) scores_.correct += correct;
  for (const Example& example : waiting_) scores_.target_bytes += example.target_bytes;
  scores_.targets += count_targets(waiting_);
  waiting_.clear();
  waiting_tokens_ = 0;
  return scores_;
}

}  // namespace shoal
