// The one fitter: it makes a job's open choices so that the job fits its memory, on any deployment and
// device.
#pragma once

#include "shoal/fit/job_shapes.h"

namespace shoal {

struct Fitted {
  bool may_copy_state = true;           // so that training goes on while it is saved
  std::optional<uint64_t> spare_bytes;  // of the budget, that a job on this machine's CPU may take as well
  std::optional<JobSetup> prefill;      // of a second group of ranks, if the deployment has one for that
};

// Settles the set-up's recipe and layout, and says what was chosen. A micro-batch that `is_saved`, and so not
// the user's, is kept only if it still fits. Throws InputError with the figures and the remedies if the job
// does not fit or, under --force, only warns.
Fitted fit_job(JobSetup& setup, plan::JobShape job, Deployment& deployment, Reporter& reporter,
               bool is_saved = false);

// From the config alone, so that a model that cannot fit whatever the data is not downloaded first.
void refuse_hopeless_download(JobKind kind, const Recipe& recipe, const RankSupply& ranks);

// "2.1 GB is free", "--memory allows 2 GB"
std::string budget_text(const Recipe& recipe, uint64_t allowed);

// By the names that messages and plans give them.
std::vector<std::pair<std::string_view, uint64_t>> memory_kinds(const plan::MemoryUse& memory);

}  // namespace shoal
