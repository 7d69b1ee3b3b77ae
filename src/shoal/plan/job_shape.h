// All that bears on a job's memory and time.
#pragma once

#include "shoal/infer/mesh/shard_decoder.h"
#include "shoal/nn/lora.h"
#include "shoal/plan/example_sizes.h"
#include "shoal/plan/job_kind.h"
#include "shoal/plan/model_spec.h"
#include "shoal/train/trainer.h"

namespace shoal::plan {

struct FrozenShape {
  ModelSpec model;
  FrozenOutline outline;
  bool teaches = false;  // otherwise it is a reference
};

struct JobShape {
  JobKind kind = JobKind::train;
  ModelSpec model;
  AdapterOutline adapter;  // in training, what trains; if it is empty, every weight does
  bool lean = false;
  TrainerSettings settings;
  Layout layout;  // settled
  int64_t batch_size = 1;
  ExampleSizes examples;
  int threads = 1;                             // of each rank
  int64_t gathering_tokens = kFastPassTokens;  // of a pass that is long enough to hide fsdp's traffic
  bool rounds_gradients = true;
  bool narrows_products = false;
  int64_t scored_tokens = 0;       // of evaluation's largest pass
  int64_t all_tokens = INT64_MAX;  // of evaluation, if they have been counted
  SchedulerOptions scheduler;      // for one pool of the cache; its cache_tokens is 0 if that is left open
  KvShard kv_shard = KvShard::heads;
  uint64_t adapter_bytes = 0;  // of all those that are served
  uint64_t draft_bytes = 0;    // of a draft model with its cache, on rank 0
  uint64_t request_bytes = 0;  // the least that a server needs for its clients, on rank 0
  uint64_t wanted_spare = 0;   // what it can use beyond that, so that an open cache should not take all
  std::optional<FrozenShape> frozen;
  // Of a job that trains or scores: whether it writes answers too, with the scheduler above, and how long
  // those of a step are, if it does so for every step. Its examples and batch are then the answers with their
  // prompts.
  bool answers = false;
  int64_t rollout_tokens = 0;
  int64_t generations = 1;

  // The rows that a typical example adds to a training pass that has one already.
  int64_t added_rows() const {
    return std::max<int64_t>(examples.typical - (settings.may_share() ? examples.shared : 0), 1);
  }
  // Of a training step, if all are equally long.
  int64_t most_examples_of_a_rank() const;
};

// The mesh's ranks, with those together that hold and do the same. Only the first of each need be planned.
using RankKinds = std::vector<std::vector<int>>;

}  // namespace shoal::plan
