// How well a model does on held-out rows, by its objective and by a metric. `shoal eval` and a run's
// validation are both this.
#pragma once

#include "shoal/data/dataset.h"
#include "shoal/eval/evaluator.h"
#include "shoal/jobs/judging/judges.h"
#include "shoal/train/metrics.h"

namespace shoal {

struct HeldOut {
  Dataset rows;                      // in the shape of the objective
  std::optional<Dataset> questions;  // the same rows, for a metric
  int64_t longest_prompt = 0;        // of those
};

// Reads the questions through, if the recipe has a metric, so that a row which cannot be asked is found at
// once.
HeldOut held_out_for(const Recipe& recipe, const Dataset& rows, const ModelConfig& config);

struct Assessment {
  ValidationRecord record;  // without its step
  EvalScores targets;  // the cross-entropy of the rows' answers, or of the chosen ones, if it was computed
  DataCounts counts;
};

struct AssessmentOptions {
  std::optional<int64_t> micro_batch;
  bool needs_targets = false;  // their cross-entropy, even where the objective has no use for it
  std::function<void(int64_t done)> progress;  // in rows
};

// Nothing if stopped.
std::optional<Assessment> assess(const HeldOut& held_out, Judges& judges, const std::atomic<bool>& stop,
                                 const AssessmentOptions& options = {});

}  // namespace shoal
