// A scheduler's steps on a mesh: rank 0 directs, and each rank of the mesh decodes its part.
#pragma once

#include "shoal/infer/mesh/shard_decoder.h"
#include "shoal/infer/step_runner.h"

namespace shoal {

// For rank 0. `layout` is settled, and `own` is this rank's loaded shard, or null if the mesh leaves it out.
// Waits until every other rank of the mesh has called follow_steps. Destroying it makes those calls return.
// The stages overlap fully only if this rank is in the first or in none, since it computes inside start().
std::unique_ptr<StepRunner> lead_steps(std::shared_ptr<Links> links, const Layout& layout,
                                       const MeshCache& cache, ModelShard* own);

// For the others. A failure is thrown, and it is then the caller's to tell the other ranks. `check` is
// called before each order is obeyed, and may throw.
void follow_steps(ModelShard& shard, const MeshCache& cache, const std::function<void()>& check = {});

}  // namespace shoal
