// The jobs that are one call. Each throws InputError if the recipe, the model or the data is at fault.
#pragma once

#include "shoal/base/reporter.h"
#include "shoal/recipe/recipe.h"

namespace shoal {

struct Scores {
  double loss = 0;
  double perplexity = 0;
  double bits_per_byte = 0;  // NaN without a tokenizer
  double token_accuracy = 0;
  int64_t targets = 0;
  int64_t examples = 0;
  // As they apply: `score`; `dpo_loss`, `margin` and `pair_accuracy`; `reward`; `kl`.
  std::map<std::string, double> figures;
};

// As `shoal eval`.
Scores evaluate_model(const Recipe& recipe, Reporter* reporter = nullptr);

// As `shoal export`, in the recipe's `format`. Returns the bytes written.
uint64_t export_model(const Recipe& recipe, const Path& out, Reporter* reporter = nullptr);

enum class PlannedJob : uint8_t { train, serve };

// The JSON text of `shoal plan --json`, for this machine or those in a topology file.
std::string plan_job(PlannedJob job, const Recipe& recipe, const Path& topology = {},
                     Reporter* reporter = nullptr);

}  // namespace shoal
