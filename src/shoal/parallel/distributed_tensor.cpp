#include "shoal/parallel/distributed_tensor.h"

namespace shoal {

HostTensor DistributedTensor::whole() const {
  std::vector<TensorPiece> pieces;
  for (const auto& [rank, shard] : shards) {
    TensorPiece& piece = pieces.emplace_back(TensorPiece{shape, {}, shard});
    for (const std::vector<Range>& runs : region_of(rank)) piece.offsets.push_back(runs.front().first);
  }
  return read_region(pieces, whole_region(shape));
}

DistributedTensor mark_sharding(const HostTensor& tensor, const Mesh& mesh, const PartitionSpec& spec) {
  spec.check(mesh, tensor.shape, "mark_sharding");
  DistributedTensor result{mesh, spec, tensor.shape};
  for (const int rank : mesh.ranks()) result.shards[rank] = read_region(tensor, result.region_of(rank));
  return result;
}

DistributedTensor distribute_tensor(const HostTensor& tensor, const Mesh& mesh,
                                    const Placements& placements) {
  return mark_sharding(tensor, mesh, spec_of(placements, mesh, tensor.shape.size()));
}

}  // namespace shoal
