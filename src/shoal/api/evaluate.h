// Scoring a model on data.
#pragma once

#include "shoal/api/recipe.h"
#include "shoal/base/reporter.h"
#include "shoal/data/counts.h"
#include "shoal/eval/evaluator.h"

namespace shoal {

struct Evaluation {
  EvalScores scores;
  DataCounts counts;
};

Evaluation evaluate(const Recipe& recipe, Reporter& reporter);

}  // namespace shoal
