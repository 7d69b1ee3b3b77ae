// The one builder of a job's layout, over its ranks and over the devices that a rank drives.
#pragma once

#include "shoal/runtime/deployment.h"
#include "shoal/runtime/job_setup.h"

namespace shoal {

// On the recipe's mesh. A -1 fills the ranks that exist, an accelerator's devices, or else the recipe's
// threads. With no mesh or `auto`, ranks that exist lie along `data`, and an accelerator's devices are all
// used. On XLA the mesh is of devices: each stage is a rank, or as many along `data` as there are processes
// for. Throws InputError if the layout does not fit the ranks, the model or the kind of job.
void lay_out(JobSetup& setup, const RankSupply& ranks);
void lay_out(JobSetup& setup, const PlacedRanks& placed);

// For a frozen model that is added afterwards.
void check_frozen_layout(const JobSetup& setup);

}  // namespace shoal
