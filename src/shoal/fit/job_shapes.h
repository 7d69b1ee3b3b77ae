// From a recipe's job to what the cost model is told of it, and back.
#pragma once

#include "shoal/data/dataset.h"
#include "shoal/loading/frozen_model.h"
#include "shoal/plan/fitting.h"
#include "shoal/runtime/job_layout.h"

namespace shoal {

// A model that was opened for its config, or with `for_text` also for its tokenizer. No weight is fetched.
struct PlannedModel {
  PlannedModel(const Recipe& recipe, bool for_text, Reporter& reporter);

  ModelSource source;
  ModelDescription description;
};

// Laid out, with the precision settled. Its only adapter is a new one that the recipe trains.
JobSetup setup_of(JobKind kind, const Recipe& recipe, const ModelSource& source,
                  const ModelDescription& description, const RankSupply& ranks,
                  const std::string& target = {});

// The type of the weights is that of the files if they are at hand, and otherwise the config's.
plan::JobShape shape_of(const JobSetup& setup, const ModelSource& source, const ModelDescription& description,
                        plan::ExampleSizes examples = {});

// For a job that answers clients over HTTP: what they need of its memory, and what they can use.
constexpr uint64_t kLeastForRequests = 16'000'000;
constexpr uint64_t kAmpleForRequests = 2'000'000'000;
void add_clients(const Recipe& recipe, plan::JobShape& job);
// Gives a job its second model. Throws InputError if that cannot be laid out as the first is.
void add_frozen(const FrozenModel& frozen, JobSetup& setup, plan::JobShape& job);
// For a job that trains or scores, and also answers prompts of up to so many tokens. Settles the recipe's
// cache_tokens. If it writes rollouts, the job's examples must be the prompts, and become those.
void add_answering(int64_t longest_prompt, JobSetup& setup, plan::JobShape& job);

// The recipe's seq_len must be set. A short run's examples are read ahead, so that the plan is for the passes
// that it will really have and not for the worst that it could.
plan::ExampleSizes example_sizes_of(const Recipe& recipe, const Dataset& data, const DataScan& scan,
                                    int64_t steps);
// Without the data: every row has seq_len tokens, or else a window's.
plan::ExampleSizes assumed_example_sizes(const Recipe& recipe, const ModelConfig& config, Reporter& reporter);

plan::OpenChoices open_choices_of(const Recipe& recipe);
// Writes the choices that a job of this kind has into the recipe.
void adopt_choices(JobSetup& setup, const TrainerSettings& settings, int64_t cache_tokens = 0);
// "--micro-batch 2 --recompute light --offload off", or just those that `which` marks.
std::string choice_flags(const TrainerSettings& settings, plan::OpenChoices which = {});

}  // namespace shoal
