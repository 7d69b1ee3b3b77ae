#include "shoal/jobs/judging/assessment.h"

#include <numeric>

#include "shoal/base/hash.h"
#include "shoal/base/wording.h"
#include "shoal/loading/data_options.h"
#include "shoal/runtime/leader.h"
#include "shoal/score/answers.h"

namespace shoal {
namespace {

constexpr int64_t kLongestSlack = 64;

// The mean of the answers' scores, and a few of them from all over the rows, which may be sorted.
class AnswerTally {
 public:
  void add(const score::Attempt& attempt, double score) {
    sum_ += score;
    if (count_++ % stride_ != 0) return;
    const std::string target = score::read_target(*attempt.question).value_or(score::Answer{}).shown();
    const std::string answer =
        score::read_target({{"target_message", attempt.message}}).value_or(score::Answer{}).shown();
    kept_.push_back({abridged(score::shown_prompt(*attempt.question), kKeptBytes, true),
                     abridged(target, kKeptBytes),
                     abridged(answer.empty() ? attempt.text : answer, kKeptBytes), score});
    if (kept_.size() < 4 * kSamples) return;
    for (size_t i = 1; i < 2 * kSamples; ++i) kept_[i] = std::move(kept_[2 * i]);
    kept_.resize(2 * kSamples);
    stride_ *= 2;
  }

  bool empty() const { return count_ == 0; }
  double mean() const { return sum_ / static_cast<double>(count_); }

  std::vector<SampleAnswer> samples() const {
    std::vector<SampleAnswer> samples(std::min(kSamples, kept_.size()));
    for (size_t i = 0; i < samples.size(); ++i) samples[i] = kept_[i * kept_.size() / samples.size()];
    return samples;
  }

 private:
  static constexpr size_t kSamples = 4;
  static constexpr size_t kKeptBytes = 300;

  double sum_ = 0;
  int64_t count_ = 0;
  int64_t stride_ = 1;
  std::vector<SampleAnswer> kept_;
};

class Assessor {
 public:
  Assessor(Judges& judges, const std::atomic<bool>& stop, const AssessmentOptions& options)
      : judges_(judges), recipe_(judges.recipe()), stop_(stop), options_(options) {}

  Assessment run(const HeldOut& held_out) {
    if (recipe_.objective == "grpo") {
      reward(held_out.rows);
    } else if (recipe_.objective == "dpo") {
      compare_pairs(held_out.rows);
    } else if (recipe_.objective == "distill") {
      compare_with_teacher(held_out.rows);
    } else {
      result_.targets = score_rows(held_out.rows, {});
      result_.record.valid_loss = result_.targets.loss();
    }
    if (held_out.questions) apply_metric(*held_out.questions);
    return std::move(result_);
  }

 private:
  EvalScores score_rows(const Dataset& rows, Evaluator::Score score) {
    Evaluator evaluator = evaluator_on(judges_.group, options_.micro_batch, std::move(score));
    ExampleStream examples = rows.examples();
    for (int64_t done = 0; std::optional<Example> example = examples.next();) {
      if (options_.progress && !example->continues_group) options_.progress(done++);
      evaluator.add(std::move(*example));
    }
    result_.counts = examples.counts();
    return stop_ ? EvalScores{} : evaluator.finish();
  }

  // Calls `take` with some prompts and their answers at a time.
  void answer_rows(
      const Dataset& rows, Answering how,
      const std::function<void(std::span<const Example>, std::span<const score::Attempt>)>& take) {
    constexpr size_t kPromptsAtOnce = 256;
    ExampleStream examples = rows.examples();
    for (int64_t done = 0;; how.seed = random_bits(how.seed, done)) {
      std::vector<Example> prompts;
      for (std::optional<Example> next; prompts.size() < kPromptsAtOnce && (next = examples.next());)
        prompts.push_back(std::move(*next));
      if (options_.progress) options_.progress(done);
      const auto attempts = prompts.empty() ? std::nullopt : judges_.answerer.answer(prompts, how);
      if (!attempts) break;
      take(prompts, *attempts);
      done += std::ssize(prompts);
    }
    if (result_.counts.examples == 0) result_.counts = examples.counts();
  }

  void compare_pairs(const Dataset& rows) {
    const std::shared_ptr<const Objective> objective = preference_loss(recipe_.beta.value_or(0));
    ValidationRecord& record = result_.record;
    result_.targets = score_rows(rows, [&](std::span<const Example> given) {
      std::vector<Example> sides(given.begin(), given.end());
      judges_.reference.add_sums(sides);
      const Predictions predicted = predict_on(judges_.group, Predictor::model, sides, recipe_.micro_batch);
      EvalScores chosen;
      for (int64_t i = 0, first_token = 0; i < std::ssize(sides); i += 2) {
        const std::span<const Example> pair = std::span(sides).subspan(i, 2);
        const auto log_probs = std::span(predicted.log_probs).subspan(first_token, count_tokens(pair));
        chosen +=
            scores_of(pair.first(1), predicted, std::exchange(first_token, first_token + count_tokens(pair)));
        record.valid_loss += objective->summed_loss(pair, log_probs);
        const double margin = objective->summed_figures(pair, log_probs).at("margin");
        record.figures["margin"] += margin;
        // A model that is still its reference ties on every pair, which is as good as guessing.
        constexpr double kRounding = 1e-5;
        record.figures["pair_accuracy"] +=
            std::abs(margin) < kRounding ? 0.5 : static_cast<double>(margin > 0);
      }
      return chosen;
    });
    const auto pairs = static_cast<double>(result_.counts.examples);
    record.valid_loss /= pairs;
    for (auto& [name, mean] : record.figures) mean /= pairs;
  }

  void compare_with_teacher(const Dataset& rows) {
    const auto divergence = [&](std::span<const Example> examples) {
      return scores_of(examples, predict_on(judges_.group, Predictor::model_against_teacher, examples,
                                            options_.micro_batch));
    };
    if (!recipe_.generations) {
      result_.record.valid_loss = score_rows(rows, divergence).loss();
      if (options_.needs_targets) result_.targets = score_rows(rows, {});
      return;
    }
    Evaluator evaluator = evaluator_on(judges_.group, options_.micro_batch, divergence);
    const Answering sampled{.temperature = static_cast<float>(recipe_.temperature.value_or(1)),
                            .seed = static_cast<uint64_t>(recipe_.seed.value_or(0))};
    answer_rows(rows, sampled,
                [&](std::span<const Example> prompts, std::span<const score::Attempt> attempts) {
                  for (size_t i = 0; i < prompts.size(); ++i)
                    evaluator.add(with_answer(prompts[i], attempts[i].tokens));
                });
    result_.record.valid_loss = evaluator.finish().loss();
  }

  void reward(const Dataset& rows) {
    AnswerTally tally;
    answer_rows(rows, {},
                [&](std::span<const Example> /*prompts*/, std::span<const score::Attempt> attempts) {
                  const std::vector<double> rewards = judges_.rewards.of(attempts);
                  for (size_t i = 0; i < attempts.size(); ++i) tally.add(attempts[i], rewards[i]);
                });
    result_.record.valid_loss = 0 - tally.mean();
    result_.record.figures["reward"] = tally.mean();
    result_.record.answers = tally.samples();
  }

  void apply_metric(const Dataset& questions) {
    const std::unique_ptr<score::Metric> metric = score::make_reply_metric(recipe_.metric);
    // Some words may come before a call, and any amount of working before a number.
    Answering greedy;
    if (recipe_.metric != "number") greedy.slack = recipe_.metric == "tool-use" ? kLongestSlack : 8;
    AnswerTally tally;
    answer_rows(questions, greedy,
                [&](std::span<const Example> /*prompts*/, std::span<const score::Attempt> attempts) {
                  for (const score::Attempt& attempt : attempts) {
                    if (const auto verdict = score::judge(*metric, attempt))
                      tally.add(attempt, verdict->is_right ? 1 : 0);
                  }
                });
    if (tally.empty())
      fail_input("--metric {}: no held-out row has a target that it can judge", recipe_.metric);
    result_.record.valid_score = tally.mean();
    result_.record.answers = tally.samples();
  }

  Judges& judges_;
  const Recipe& recipe_;
  const std::atomic<bool>& stop_;
  const AssessmentOptions& options_;
  Assessment result_;
};

}  // namespace

HeldOut held_out_for(const Recipe& recipe, const Dataset& rows, const ModelConfig& config) {
  HeldOut held_out{rows};
  if (recipe.metric.empty()) return held_out;
  if (rows.is_stream()) fail_input("--metric reads the rows twice, so they cannot be a stream");
  try {
    held_out.questions = rows.as_questions(config.context - 1);
    held_out.longest_prompt = held_out.questions->scan().value_or(DataScan{}).counts.longest;
    // No target is then too long to be matched.
    if (!recipe.max_tokens) {
      held_out.longest_prompt =
          std::max(held_out.longest_prompt,
                   rows.scan().value_or(DataScan{}).counts.longest - kUsualAnswerTokens + kLongestSlack);
    }
  } catch (const InputError& error) {
    fail_input("--metric {}: {}", recipe.metric, error.what());
  }
  return held_out;
}

std::optional<Assessment> assess(const HeldOut& held_out, Judges& judges, const std::atomic<bool>& stop,
                                 const AssessmentOptions& options) try {
  Assessment result = Assessor(judges, stop, options).run(held_out);
  return stop ? std::nullopt : std::optional(std::move(result));
} catch (const score::RewardsStopped&) {
  return std::nullopt;
}

}  // namespace shoal
