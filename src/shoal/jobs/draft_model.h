// The model of --draft. It runs on the leader's own cores, wherever the served model does.
#pragma once

#include "shoal/fit/job_shapes.h"
#include "shoal/infer/drafter.h"

namespace shoal {

class DraftModel {
 public:
  // Is rounded as the served model is. Throws InputError unless it has that one's tokens, and is smaller.
  // Below HubFiles::outline it cannot be started.
  DraftModel(const JobSetup& served, const ModelDescription& description, HubFiles wanted,
             Reporter& reporter);

  // Of its weights, its cache and its largest step.
  uint64_t bytes() const;
  Drafter start() const;

 private:
  FrozenModel model_;
  JobSetup setup_;
  double cost_;
};

}  // namespace shoal
