// Scoring a model on data.
#pragma once

#include "shoal/base/reporter.h"
#include "shoal/data/counts.h"
#include "shoal/eval/evaluator.h"
#include "shoal/recipe/recipe.h"
#include "shoal/runtime/deployment.h"

namespace shoal {

struct Evaluation {
  EvalScores scores;
  DataCounts counts;
};

Evaluation evaluate(const Recipe& recipe, Reporter& reporter,
                    const std::shared_ptr<Deployment>& deployment = {});

}  // namespace shoal
