// Training a model into a run folder, from the start or from where the run left off.
#pragma once

#include <atomic>
#include <optional>

#include "shoal/base/reporter.h"
#include "shoal/jobs/training/observer.h"
#include "shoal/recipe/recipe.h"
#include "shoal/runtime/deployment.h"

namespace shoal {

struct TrainResult {
  Recipe recipe;             // with every automatic choice filled in
  int64_t resumed_step = 0;  // 0 for a new run
  int64_t step = 0;          // the last one done; RUN/metrics.jsonl has each one's figures
  int64_t skipped_steps = 0;
  bool finished = false;         // RUN/model/ is written; otherwise the run was stopped, and its state saved
  double data_wait_seconds = 0;  // in all but the first step, which fills the shuffle buffer
  int64_t redone_steps = 0;      // after losses of a cluster's nodes
};

// Setting `stop` ends the run after the step in progress. A run that ends diverged throws Error.
TrainResult train(const Recipe& recipe, Reporter& reporter, const std::atomic<bool>& stop,
                  FileSystem& files = real_file_system(), const std::shared_ptr<Deployment>& deployment = {},
                  const RunObserver& observer = {});

}  // namespace shoal
