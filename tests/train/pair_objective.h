// An objective that is no cross-entropy, to show that the trainer can take one.
#pragma once

#include <cmath>
#include <numeric>

#include "shoal/nn/batch.h"
#include "shoal/train/objective.h"

namespace shoal::test {

// DPO's loss, against a reference model that is indifferent. Each group is a chosen and a rejected example.
class PairObjective final : public Objective {
 public:
  static constexpr double kBeta = 0.3;

  int64_t count_terms(std::span<const Example> examples) const override { return std::ssize(examples) / 2; }

  double summed_loss(std::span<const Example> examples, std::span<const double> log_probs) const override {
    double sum = 0;
    for (const double margin : margins(examples, log_probs)) sum += std::log1p(std::exp(-margin));
    return sum;
  }

  std::vector<double> token_weights(std::span<const Example> examples,
                                    std::span<const double> log_probs) const override {
    const std::vector<double> of_pairs = margins(examples, log_probs);
    std::vector<double> weights;
    for (size_t i = 0; i < examples.size(); ++i) {
      const double weight = kBeta / (1 + std::exp(of_pairs[i / 2]));
      weights.insert(weights.end(), examples[i].inputs.size(), i % 2 == 0 ? weight : -weight);
    }
    return weights;
  }

  bool weights_need_log_probs() const override { return true; }

 private:
  static std::vector<double> margins(std::span<const Example> examples, std::span<const double> log_probs) {
    std::vector<double> all;
    for (const Example& example : examples) {
      const std::span<const double> own = log_probs.first(example.inputs.size());
      log_probs = log_probs.subspan(own.size());
      const double reward = kBeta * std::reduce(own.begin(), own.end());
      if (example.continues_group) {
        all.at(all.size() - 1) -= reward;
      } else {
        all.push_back(reward);
      }
    }
    return all;
  }
};

// Makes a pair of each two examples.
inline std::vector<Example> paired(std::vector<Example> examples) {
  for (size_t i = 1; i < examples.size(); i += 2) examples[i].continues_group = true;
  return examples;
}

}  // namespace shoal::test
