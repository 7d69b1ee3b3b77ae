// Training and scoring on all of a group's ranks.
#pragma once

#include "shoal/checkpoints/checkpoint_store.h"
#include "shoal/eval/evaluator.h"
#include "shoal/runtime/rank_group.h"

namespace shoal {

StepRecord step_on(RankGroup& group, int64_t number, const std::vector<Example>& examples,
                   double learning_rate);

// The same, except that on XLA's devices the step goes on until its record is asked for.
std::function<StepRecord()> start_on(RankGroup& group, int64_t number, const std::vector<Example>& examples,
                                     double learning_rate);

// The group must outlive it. It throws FileChanged, with the ranks still sound, if their weights have
// changed.
Evaluator evaluator_on(RankGroup& group, std::optional<int64_t> micro_batch = {});

// Gives `checkpoint` the ranks' tensors. The group must last until the store has been waited for.
void save_from(RankGroup& group, CheckpointStore& store, FileSystem& files, Checkpoint checkpoint,
               bool may_copy);

// One whole tensor of the training state, valid until the next step.
HostTensor tensor_from(RankGroup& group, const std::string& name);

}  // namespace shoal
