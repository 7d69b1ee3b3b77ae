// What a job takes on XLA's devices. A training step is compiled ahead of time, with no weight read or
// allocated.
#pragma once

#include "shoal/plan/fitting.h"
#include "shoal/runtime/devices.h"

namespace shoal {

struct StepProgram {
  std::string name;  // "step", or "pass" and "update"
  std::string module;
  int64_t idle_bytes = 0;  // of the state that a device holds and this program does not take
  std::optional<CompiledMemory> memory;

  int64_t peak_bytes() const { return idle_bytes + memory.value_or(CompiledMemory{}).peak(); }
};

// For a batch whose examples are all as long as the job's longest. The recipe's choices must be made.
std::vector<StepProgram> step_programs(const JobSetup& setup, const plan::JobShape& job, bool compiles);
int64_t peak_bytes_of(const std::vector<StepProgram>& programs);

// --memory, or else what an accelerator has free.
std::optional<uint64_t> device_budget(const Recipe& recipe);

// As Fit::needed, of a step that ran out of memory as it was compiled.
constexpr uint64_t kRefusedByCompiler = UINT64_MAX;

// Makes the recipe's open choices, and gives what a device then needs and has. Nothing is compiled without a
// budget. Serving's need is an estimate of the weights alone, and evaluation's is not known.
plan::Fit fit_on_devices(JobSetup& setup, const plan::JobShape& job, Reporter& reporter);

}  // namespace shoal
