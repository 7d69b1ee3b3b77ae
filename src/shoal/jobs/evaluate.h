// Scoring a model on data.
#pragma once

#include "shoal/base/reporter.h"
#include "shoal/data/counts.h"
#include "shoal/eval/evaluator.h"
#include "shoal/recipe/recipe.h"
#include "shoal/runtime/deployment.h"
#include "shoal/train/metrics.h"

namespace shoal {

struct Evaluation {
  EvalScores scores;  // of the rows' answers, or of the chosen ones; no targets if the model writes its own
  DataCounts counts;
  // As they apply: `score`; `dpo_loss`, `margin` and `pair_accuracy`; `reward`; `kl`.
  std::map<std::string, double> figures;
  std::vector<SampleAnswer> answers;
};

Evaluation evaluate(const Recipe& asked, Reporter& reporter,
                    const std::shared_ptr<Deployment>& deployment = {});

}  // namespace shoal
