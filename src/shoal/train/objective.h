// What training minimises, as a function of the log-probabilities of the examples' targets.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "shoal/data/example.h"

namespace shoal {

// A step's loss is a sum over its groups of examples, divided by its number of terms. Each call is given
// whole groups, perhaps none, so no result depends on micro-batch or mesh. Lists have an entry for each token
// of the examples, end to end; those of tokens without a target count for nothing. Ranks call it at once from
// their own threads.
class Objective {
 public:
  virtual ~Objective() = default;

  // What the loss is the mean of: targets, say, or pairs.
  virtual int64_t count_terms(std::span<const Example> examples) const = 0;

  virtual double summed_loss(std::span<const Example> examples, std::span<const double> log_probs) const = 0;

  // Minus the derivative of the summed loss by each log-probability: the weight of that token's
  // cross-entropy. `log_probs` is empty unless weights_need_log_probs().
  virtual std::vector<double> token_weights(std::span<const Example> examples,
                                            std::span<const double> log_probs) const = 0;

  // If so, each pass runs its head twice, and waits for the first run. A backend that compiles then has one
  // program up to there and another after it.
  virtual bool weights_need_log_probs() const = 0;

  // Other sums, whose means over the terms are reported. Every call gives the same names.
  virtual std::map<std::string, double> summed_figures(std::span<const Example> /*examples*/,
                                                       std::span<const double> /*log_probs*/) const {
    return {};
  }
  // Whether the example adds nothing but its terms, so that it need not be computed. Only one that is a group
  // by itself can.
  virtual bool ignores(const Example& /*example*/) const { return false; }
  virtual int64_t group_size() const { return 1; }
};

// Of supervised training: the mean over targets of -log p. Under a teacher, of the KL divergence.
std::shared_ptr<const Objective> cross_entropy();

// DPO, over groups of a chosen and a rejected example, each with its reference_log_prob. Its figures are
// `margin` and `pair_accuracy`.
std::shared_ptr<const Objective> preference_loss(double beta);

// GRPO, over answers that the weights as they are have just written, each with its advantage. Unless beta is
// 0, they have reference_log_probs, and its figure is `kl`.
std::shared_ptr<const Objective> policy_loss(double beta);

// GRPO's advantages, for consecutive groups of that many rewards.
std::vector<double> group_advantages(std::span<const double> rewards, int64_t group_size);

}  // namespace shoal
