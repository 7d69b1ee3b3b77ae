#include "shoal/train/objective.h"

#include <numeric>

#include "shoal/nn/batch.h"

namespace shoal {
namespace {

class CrossEntropy final : public Objective {
 public:
  int64_t count_terms(std::span<const Example> examples) const override { return count_targets(examples); }

  double summed_loss(std::span<const Example> /*examples*/,
                     std::span<const double> log_probs) const override {
    return std::accumulate(log_probs.begin(), log_probs.end(), 0.0, std::minus());
  }

  std::vector<double> token_weights(std::span<const Example> examples,
                                    std::span<const double> /*log_probs*/) const override {
    std::vector<double> ones(count_tokens(examples), 1);
    return ones;
  }

  bool weights_need_log_probs() const override { return false; }
};

}  // namespace

std::shared_ptr<const Objective> cross_entropy() { return std::make_shared<CrossEntropy>(); }

}  // namespace shoal
