// A tensor as the ranks of a mesh hold it.
#pragma once

#include <map>

#include "shoal/parallel/partition_spec.h"

namespace shoal {

struct DistributedTensor {
  Mesh mesh;
  PartitionSpec spec;
  Shape shape;
  std::map<int, HostTensor> shards;  // by rank; they share the tensor's bytes where those lie together

  Region region_of(int rank) const { return spec.region_of(mesh, shape, rank); }
  // The shards, put together again.
  HostTensor whole() const;
};

// Both throw InputError if the split does not fit the mesh and the tensor.
DistributedTensor mark_sharding(const HostTensor& tensor, const Mesh& mesh, const PartitionSpec& spec);
DistributedTensor distribute_tensor(const HostTensor& tensor, const Mesh& mesh, const Placements& placements);

}  // namespace shoal
