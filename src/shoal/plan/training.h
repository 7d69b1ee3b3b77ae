// What a rank's part in training takes.
#pragma once

#include "shoal/plan/companions.h"
#include "shoal/plan/cost.h"

namespace shoal::plan {

// `place`, if given, also tells ranks apart.
RankKinds kinds_of_ranks(const JobShape& job, const std::function<int64_t(int rank)>& place = {});

// In the step with the largest pass. Here and below, a layout or a rule that does not fit the model throws
// InputError.
MemoryUse training_memory(const JobShape& job, int rank);

// What is trained and its optimiser's state, or the frozen weights, over all ranks and without copies. No
// step is run, so this is quick.
uint64_t least_state_bytes(const JobShape& job);

// A group of the objective's, of that many tokens in all.
std::vector<Example> stand_in_group(const Objective& objective, int64_t tokens);

// A step of typical examples. Its passes are alike but for the last, so two short steps stand for it.
struct StepWork {
  std::vector<Work> last_pass_only;
  std::vector<Work> one_more_pass;
  int64_t passes = 1;
  std::vector<RepeatedWork> rollouts;
};

StepWork training_work(const JobShape& job, int rank);

}  // namespace shoal::plan
