// Direct preference optimisation (Rafailov et al., 2023), with the sigmoid loss.
#include <cmath>
#include <numeric>

#include "shoal/train/objective.h"

namespace shoal {
namespace {

class PreferenceLoss final : public Objective {
 public:
  explicit PreferenceLoss(double beta) : beta_(beta) {}

  int64_t count_terms(std::span<const Example> examples) const override { return std::ssize(examples) / 2; }

  double summed_loss(std::span<const Example> examples, std::span<const double> log_probs) const override {
    double sum = 0;
    for (const double margin : margins(examples, log_probs))
      sum += std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin)));
    return sum;
  }

  std::vector<double> token_weights(std::span<const Example> examples,
                                    std::span<const double> log_probs) const override {
    const std::vector<double> of_pairs = margins(examples, log_probs);
    std::vector<double> weights;
    for (size_t i = 0; i < examples.size(); ++i) {
      const double weight = beta_ / (1 + std::exp(of_pairs[i / 2]));
      weights.insert(weights.end(), examples[i].inputs.size(), i % 2 == 0 ? weight : -weight);
    }
    return weights;
  }

  bool weights_need_log_probs() const override { return true; }

  std::map<std::string, double> summed_figures(std::span<const Example> examples,
                                               std::span<const double> log_probs) const override {
    std::map<std::string, double> sums = {{"margin", 0}, {"pair_accuracy", 0}};
    for (const double margin : margins(examples, log_probs)) {
      sums["margin"] += margin;
      sums["pair_accuracy"] += margin > 0 ? 1 : 0;
    }
    return sums;
  }

  int64_t group_size() const override { return 2; }

 private:
  std::vector<double> margins(std::span<const Example> examples, std::span<const double> log_probs) const {
    std::vector<double> of_pairs(examples.size() / 2);
    for (size_t i = 0; i < examples.size(); ++i) {
      const std::span<const double> own = log_probs.first(examples[i].inputs.size());
      log_probs = log_probs.subspan(own.size());
      const double reward =
          beta_ * (std::accumulate(own.begin(), own.end(), 0.0) - examples[i].reference_log_prob);
      of_pairs[i / 2] += i % 2 == 0 ? reward : -reward;
    }
    return of_pairs;
  }

  double beta_;
};

}  // namespace

std::shared_ptr<const Objective> preference_loss(double beta) {
  return std::make_shared<PreferenceLoss>(beta);
}

}  // namespace shoal
