// Saying in code how a job is spread over a mesh. Both functions set a recipe's `mesh` and `shard`.
#pragma once

#include <functional>

#include "shoal/parallel/partition_spec.h"
#include "shoal/recipe/recipe.h"

namespace shoal {

// Nothing leaves the parameter to its family's rule.
using PartitionFunction =
    std::function<std::optional<PartitionSpec>(const std::string& name, const Shape& shape)>;

// Asks `partition` about each parameter of the recipe's model, for which only its config is read. Only the
// mesh's names, which must be among kMeshAxes, and its sizes count. Throws InputError, leaving the recipe as
// it was, for a spec that does not fit its parameter.
void distribute_module(Recipe& recipe, const Mesh& mesh, const PartitionFunction& partition = {});

// For the parameters that `pattern` names, as in "lm_head" or "layers.0-11.mlp.*". The job checks that it
// names any.
void mark_sharding(Recipe& recipe, const std::string& pattern, const Mesh& mesh, const PartitionSpec& spec);

}  // namespace shoal
