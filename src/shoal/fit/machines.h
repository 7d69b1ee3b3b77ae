// The machines that a recipe is planned for.
#pragma once

#include "shoal/fit/job_shapes.h"
#include "shoal/plan/mesh_choice.h"

namespace shoal {

struct Machines {
  plan::Topology topology;
  plan::Budget budget;
  int threads = 1;  // of each rank
};

// --memory for each rank, or else what is free, for the ranks that are on this machine together.
plan::Budget budget_of(const Recipe& recipe, const RankSupply& ranks = {});

// Those of a topology file. --memory, if given, replaces what it says each rank has.
Machines described_machines(const Recipe& recipe, const Path& file);

// This machine, whose cores and memory the ranks share, as threads do. For more ranks than that makes sense
// of, a machine like it for each.
Machines local_machines(const Recipe& recipe, int ranks, Reporter& reporter, bool calibrate = false);

// For --mesh auto: over the ranks that were launched, or else over as many as this machine's threads are best
// cut into.
plan::MeshChoice choose_mesh_here(const Recipe& recipe, plan::JobShape job, plan::OpenChoices open,
                                  const RankSupply& launched, Reporter& reporter);

}  // namespace shoal
