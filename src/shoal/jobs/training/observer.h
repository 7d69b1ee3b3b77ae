// What a caller sees of a run between its steps.
#pragma once

#include <functional>

#include "shoal/recipe/recipe.h"
#include "shoal/train/metrics.h"

namespace shoal {

// No rank is computing, and a save that is due has not begun.
struct RunAtRest {
  const Recipe* recipe = nullptr;  // with nothing left open
  int64_t step = 0;
  bool is_last = false;
  // Each is present only the first time that it is told.
  std::optional<StepRecord> record;
  std::optional<ValidationRecord> validation;
};

// Is called before the first step and after each. Returning true ends the run as if this step were its last.
using RunObserver = std::function<bool(const RunAtRest&)>;

}  // namespace shoal
