// Choosing a mesh.
#pragma once

#include "shoal/plan/fitting.h"
#include "shoal/plan/step_time.h"

namespace shoal::plan {

struct MeshChoice {
  Layout layout;
  Fit fit;
  StepTime time;  // unknown unless it fits
};

// The mesh of all the topology's ranks that is predicted to be the fastest of those that fit, or else the
// nearest to fitting. Of the job's layout it keeps the specs and the schedule. There may be hundreds, so a
// rule of thumb ranks them, and the first few are planned in full.
MeshChoice choose_mesh(JobShape job, OpenChoices open, const Budget& budget, const Topology& topology);

}  // namespace shoal::plan
