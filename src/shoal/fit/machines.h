// The machines that a recipe is planned for.
#pragma once

#include "shoal/fit/facts.h"
#include "shoal/fit/plan_options.h"
#include "shoal/plan/mesh_choice.h"

namespace shoal {

struct Machines {
  plan::Topology topology;
  plan::Budget budget;
  int threads = 1;  // of each rank
};

// Those of a topology file. --memory, if given, replaces what it says each rank has.
Machines described_machines(const Recipe& recipe, const Path& file);

// This machine, whose cores and memory the ranks share, as threads do. For more ranks than that makes sense
// of, a machine like it for each.
Machines local_machines(const Recipe& recipe, int ranks, Reporter& reporter, bool calibrate = false);

// For --mesh auto: over the ranks that were launched, or else over as many as this machine's threads are best
// cut into.
plan::MeshChoice choose_mesh_here(const Recipe& recipe, plan::TrainingShape job, const RankSource& launched,
                                  Reporter& reporter);

}  // namespace shoal
