// What serving a model takes.
#pragma once

#include "shoal/infer/mesh/shard_decoder.h"
#include "shoal/plan/fitting.h"

namespace shoal::plan {

// Speeds are for prompts of this length, or of half the context if that is less.
constexpr int64_t kPlannedPromptTokens = 256;

struct ServingShape {
  ModelSpec model;
  SchedulerOptions scheduler;  // for one pool of the cache
  Layout layout;               // settled
  KvShard kv_shard = KvShard::heads;
  uint64_t adapter_bytes = 0;
  int threads = 1;  // of each rank
};

struct ServingStep {
  int64_t tokens = 0;
  std::vector<Work> work;
};

// A stage's first rank, which has the largest share, stands for them all.
struct ServingStage {
  ServingStep prefill, one_stream, full_batch;
};

struct ServingCost {
  Fit fit;  // a kind of rank for each stage, with its cache full
  std::vector<ServingStage> stages;
};

ServingCost serving_cost(const ServingShape& job, const Budget& budget);

}  // namespace shoal::plan
