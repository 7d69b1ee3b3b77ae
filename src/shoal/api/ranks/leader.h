// Training and scoring on all of a crew's ranks.
#pragma once

#include "shoal/api/ranks/crew.h"
#include "shoal/eval/evaluator.h"
#include "shoal/train/checkpoint_store.h"

namespace shoal {

StepRecord step_on(Crew& crew, int64_t number, const std::vector<Example>& examples, double learning_rate);

// The same, except that on XLA's devices the step goes on until its record is asked for.
std::function<StepRecord()> start_on(Crew& crew, int64_t number, const std::vector<Example>& examples,
                                     double learning_rate);

// The crew must outlive it. It throws FileChanged, with the ranks still sound, if their weights have changed.
Evaluator evaluator_on(Crew& crew, std::optional<int64_t> micro_batch = {});

// Gives `checkpoint` the ranks' tensors. The crew must last until the store has been waited for.
void save_from(Crew& crew, CheckpointStore& store, FileSystem& files, Checkpoint checkpoint, bool may_copy);

// One whole tensor of the training state, valid until the next step.
HostTensor tensor_from(Crew& crew, const std::string& name);

}  // namespace shoal
