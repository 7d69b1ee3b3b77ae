// What a plan is told of a recipe's model, data and memory.
#pragma once

#include "shoal/data/dataset.h"
#include "shoal/loading/model_description.h"
#include "shoal/plan/fitting.h"
#include "shoal/runtime/rank_source.h"

namespace shoal {

// A model that was opened for its config, or with `for_text` also for its tokenizer. No weight is fetched.
struct PlannedModel {
  PlannedModel(const Recipe& recipe, bool for_text, Reporter& reporter);

  ModelSource source;
  ModelDescription description;
};

// The type of the weights is that of the files if they are at hand, and otherwise the config's.
plan::ModelSpec paper_model_of(const Recipe& recipe, const ModelSource& source,
                               const ModelDescription& description);

// The recipe's seq_len must be set. A short run's examples are read ahead, so that the plan is for the passes
// that it will really have and not for the worst that it could.
plan::ExampleSizes example_sizes_of(const Recipe& recipe, const Dataset& data, const DataScan& scan,
                                    int64_t steps);

// Whether this machine's memory is what the job must fit: not that of other machines, or of a device.
bool is_limited_here(const Recipe& recipe, const RankSource& ranks);
bool is_worth_checking_before_download(const Recipe& recipe, const RankSource& ranks);

int threads_of_rank(const Recipe& recipe, const Mesh& mesh, const RankSource& ranks);

// --memory for each rank, or else what is free, for the ranks that are on this machine together.
plan::Budget budget_of(const Recipe& recipe, const RankSource& ranks = {});

// "2.1 GB is free", "--memory allows 2 GB"
std::string budget_text(const Recipe& recipe, uint64_t allowed);

// "weights 269 MB, gradients 19.5 MB, ...", without those that are nothing.
std::vector<std::pair<std::string_view, uint64_t>> memory_kinds(const plan::MemoryUse& memory);
std::string memory_text(const plan::MemoryUse& memory);

constexpr int64_t kShortestSuggested = 128;  // as a --seq-len

// Flags that would make a job fit, and what it would then take at the least.
struct Remedy {
  std::string flags;
  uint64_t bytes = 0;
};

// "It would fit with ...", for the end of a refusal.
std::string remedies_text(const std::vector<Remedy>& remedies);

// Throws InputError with the figures and the remedies or, under --force, only warns.
void refuse_for_memory(const Recipe& recipe, const plan::Fit& fit,
                       const std::function<std::vector<Remedy>()>& remedies, Reporter& reporter);

}  // namespace shoal
