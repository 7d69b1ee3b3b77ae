// Scoring a model on data.
#pragma once

#include "shoal/base/reporter.h"
#include "shoal/data/counts.h"
#include "shoal/eval/evaluator.h"
#include "shoal/runtime/rank_source.h"

namespace shoal {

struct Evaluation {
  EvalScores scores;
  DataCounts counts;
};

Evaluation evaluate(const Recipe& recipe, Reporter& reporter, const RankSource& ranks = {});

}  // namespace shoal
