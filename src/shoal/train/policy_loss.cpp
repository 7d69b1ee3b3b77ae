// Group relative policy optimisation (Shao et al., 2024), over all of a step's tokens as in DAPO.
//
// Each batch of answers makes one update. So the ratio of a token's probability to that when it was sampled
// is 1, is never clipped, and has the gradient of the log-probability.
#include <cmath>
#include <numeric>

#include "shoal/nn/batch.h"
#include "shoal/train/objective.h"

namespace shoal {
namespace {

class PolicyLoss final : public Objective {
 public:
  explicit PolicyLoss(double beta) : beta_(beta) {}

  int64_t count_terms(std::span<const Example> examples) const override { return count_targets(examples); }

  double summed_loss(std::span<const Example> examples, std::span<const double> log_probs) const override {
    double sum = beta_ * summed_kl(examples, log_probs);
    for (const Example& example : examples)
      sum -= example.advantage * static_cast<double>(count_targets({&example, 1}));
    return sum;
  }

  // The estimate of the KL divergence is weighted by the ratio too, which leaves just this of its derivative.
  std::vector<double> token_weights(std::span<const Example> examples,
                                    std::span<const double> log_probs) const override {
    std::vector<double> weights;
    for (const Example& example : examples)
      weights.insert(weights.end(), example.inputs.size(), example.advantage);
    const std::vector<double> ratios = log_ratios(examples, log_probs);
    for (size_t i = 0; i < ratios.size(); ++i) weights[i] += beta_ * ratios[i];
    return weights;
  }

  bool weights_need_log_probs() const override { return beta_ > 0; }

  std::map<std::string, double> summed_figures(std::span<const Example> examples,
                                               std::span<const double> log_probs) const override {
    if (beta_ == 0) return {};
    return {{"kl", summed_kl(examples, log_probs)}};
  }

  bool ignores(const Example& example) const override { return beta_ == 0 && example.advantage == 0; }

 private:
  // log (reference / model), which is 0 without a target. None if beta is 0.
  std::vector<double> log_ratios(std::span<const Example> examples, std::span<const double> log_probs) const {
    std::vector<double> ratios;
    for (const Example& example : beta_ > 0 ? examples : examples.first(0)) {
      for (const double reference : example.reference_log_probs)
        ratios.push_back(reference - log_probs[ratios.size()]);
    }
    return ratios;
  }

  double summed_kl(std::span<const Example> examples, std::span<const double> log_probs) const {
    double sum = 0;
    for (const double ratio : log_ratios(examples, log_probs)) sum += std::expm1(ratio) - ratio;
    return sum;
  }

  double beta_;
};

}  // namespace

std::shared_ptr<const Objective> policy_loss(double beta) { return std::make_shared<PolicyLoss>(beta); }

std::vector<double> group_advantages(std::span<const double> rewards, int64_t group_size) {
  constexpr double kLeastDeviation = 1e-4;
  const auto size = static_cast<double>(group_size);
  std::vector<double> advantages;
  for (; !rewards.empty(); rewards = rewards.subspan(group_size)) {
    const std::span<const double> group = rewards.first(group_size);
    // From the first, so that equal rewards give exactly 0.
    double mean = 0;
    for (const double reward : group) mean += (reward - group.front()) / size;
    double squares = 0;
    for (const double reward : group) squares += std::pow(reward - group.front() - mean, 2);
    for (const double reward : group)
      advantages.push_back((reward - group.front() - mean) /
                           (std::sqrt(squares / (size - 1)) + kLeastDeviation));
  }
  return advantages;
}

}  // namespace shoal
