// A job's largest programs on XLA's devices, written and compiled with no weight read or allocated.
#pragma once

#include "shoal/plan/job_shape.h"
#include "shoal/runtime/devices.h"

namespace shoal {

struct StepProgram {
  std::string name;  // such as "step", or "pass" and "update"
  std::string module;
  int64_t idle_bytes = 0;  // of the state that a device holds and this program does not take
  std::optional<CompiledMemory> memory;

  int64_t peak_bytes() const { return idle_bytes + memory.value_or(CompiledMemory{}).peak(); }
};

// At most three sizes, for passes of that many examples in each shard.
PassSizes pass_sizes(const JobSetup& setup, const plan::JobShape& job, int64_t micro_batch);

// Those of each stage. The set-up's choices must be made, its sizes of passes included.
std::vector<StepProgram> step_programs(const JobSetup& setup, const plan::JobShape& job, bool compiles);
int64_t peak_bytes_of(const std::vector<StepProgram>& programs);

}  // namespace shoal
