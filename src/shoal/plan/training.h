// What a rank's part in training takes.
#pragma once

#include "shoal/nn/lora.h"
#include "shoal/plan/cost.h"
#include "shoal/plan/example_sizes.h"
#include "shoal/plan/model_spec.h"
#include "shoal/train/trainer.h"

namespace shoal::plan {

// All that bears on a training job's memory and time.
struct TrainingShape {
  ModelSpec model;
  AdapterOutline adapter;  // what trains; if it is empty, every weight does
  bool lean = false;
  TrainerSettings settings;
  Layout layout;  // settled
  int64_t batch_size = 1;
  ExampleSizes examples;
  int threads = 1;                             // of each rank
  int64_t gathering_tokens = kFastPassTokens;  // of a pass that is long enough to hide fsdp's traffic
  bool rounds_gradients = true;

  // Of a step, if all are equally long.
  int64_t most_examples_of_a_rank() const;
};

// The mesh's ranks, with those together that hold and do the same. Only the first of each need be planned.
// `place`, if given, also tells ranks apart.
using RankKinds = std::vector<std::vector<int>>;
RankKinds kinds_of_ranks(const TrainingShape& job, const std::function<int64_t(int rank)>& place = {});

// In the step with the largest pass. Here and below, a layout or a rule that does not fit the model throws
// InputError.
MemoryUse training_memory(const TrainingShape& job, int rank);

// What is trained and its optimiser's state, or the frozen weights, over all ranks and without copies. No
// step is run, so this is quick.
uint64_t least_state_bytes(const TrainingShape& job);

// A step of typical examples. Its passes are alike but for the last, so two short steps stand for it.
struct StepWork {
  std::vector<Work> last_pass_only;
  std::vector<Work> one_more_pass;
  int64_t passes = 1;
};

StepWork training_work(const TrainingShape& job, int rank);

}  // namespace shoal::plan
