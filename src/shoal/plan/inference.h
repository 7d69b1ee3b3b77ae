// What a rank's part in scoring or serving takes.
#pragma once

#include "shoal/plan/cost.h"
#include "shoal/plan/job_shape.h"

namespace shoal::plan {

MemoryUse scoring_memory(const JobShape& job, int rank);

// Speeds are for prompts of this length, or of half the context if that is less.
constexpr int64_t kPlannedPromptTokens = 256;

struct ServingStep {
  int64_t tokens = 0;
  std::vector<Work> work;
};

struct ServingCost {
  MemoryUse memory;  // with the cache full
  ServingStep prefill, one_stream, full_batch;
};

ServingCost serving_cost(const JobShape& job, int rank);

// A kind for each stage, whose first rank has the largest share.
RankKinds serving_kinds(const JobShape& job);

}  // namespace shoal::plan
