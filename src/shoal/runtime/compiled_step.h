// A training step on XLA's devices, compiled ahead of time with no weight read or allocated.
#pragma once

#include "shoal/data/counts.h"
#include "shoal/runtime/devices.h"
#include "shoal/runtime/job_setup.h"

namespace shoal {

struct StepProgram {
  std::string name;  // "step", or "pass" and "update"
  std::string module;
  int64_t idle_bytes = 0;  // of the state that a device holds and this program does not take
  std::optional<CompiledMemory> memory;

  int64_t peak_bytes() const { return idle_bytes + memory.value_or(CompiledMemory{}).peak(); }
};

// For a batch whose examples all have `length` tokens. The recipe's choices must be made.
std::vector<StepProgram> step_programs(const JobSetup& setup, int64_t length, bool compiles,
                                       Reporter* reporter);
int64_t peak_bytes_of(const std::vector<StepProgram>& programs);

// --memory, or else what an accelerator has free.
std::optional<uint64_t> device_budget(const Recipe& recipe);

// Makes the recipe's open choices: the largest micro-batch that gains any speed, halved and then with
// recomputation until the compiled step is within the budget, if there is one. Returns what a device then
// needs, or 0 if nothing had to be compiled.
int64_t fit_on_devices(JobSetup& setup, int64_t typical_length, int64_t longest, Reporter& reporter);

// The same for a run that is about to start, whose settled recipe it returns. Throws InputError if the step
// does not fit, unless the recipe forces it.
const Recipe& settle_on_devices(JobSetup& setup, const DataScan& scan, Reporter& reporter);

}  // namespace shoal
