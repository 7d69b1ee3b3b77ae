// Judging from a run's losses whether it has diverged, and which of its checkpoints are from before that.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shoal/train/metrics.h"

namespace shoal {

class LossHistory {
 public:
  // Takes the steps of `metrics` up to `last_step`. The vocabulary is left out where the loss is no
  // cross-entropy, which is then only bad if it is not finite.
  LossHistory(std::optional<int64_t> vocabulary, const Metrics& metrics, int64_t last_step);

  void add(const StepRecord& record);

  // Why a run that ends here has diverged, or nothing: its last step is not finite, or the mean loss of its
  // last tenth is over twice that of its first tenth or first step, and over that of guessing.
  std::optional<std::string> divergence() const;

  bool is_worse_than_guessing(double loss) const { return loss > guessing_; }
  // Over that, and over twice the loss that the run began with.
  bool is_excessive(double loss) const;
  // Whether the step was taken, and neither its loss nor the mean of the last ten is over both limits.
  bool is_good(int64_t step) const;
  // The newest of `checkpoints` (rising) whose weights gave a good step.
  std::optional<int64_t> last_good(const std::vector<int64_t>& checkpoints) const;

 private:
  struct Entry {
    int64_t step = 0;
    double loss = 0;  // NaN for a step that was skipped
  };

  // Of the finite losses.
  double mean_of_tenth(bool last) const;
  double starting_loss() const;

  double guessing_;
  std::vector<Entry> entries_;
};

// A sentence that names the run's last good checkpoint, or says that it has none.
std::string last_good_advice(const RunPaths& run, const LossHistory& history);

// Records in the run's folder that it has diverged.
void record_divergence(FileSystem& files, const RunPaths& run, const LossHistory& history, int64_t step,
                       const std::string& cause);

// Throws Error if the run has that record, so that its last weights do not pass for a model.
void refuse_diverged(const RunPaths& run);

// Throws Error if `loss`, of the model that a MODEL argument names, is not finite; or if it is worse than
// guessing and the model is from a run that had diverged by then.
void check_evaluated_loss(const std::string& model, double loss, int64_t vocabulary);

}  // namespace shoal
