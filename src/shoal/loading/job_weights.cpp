#include "shoal/loading/job_weights.h"

#include "shoal/loading/hub_tensors.h"

namespace shoal {

WeightReader JobWeights::reader() const {
  return [*this](const std::string& name, const Region& region) -> std::optional<HostTensor> {
    if (const auto found = stored->find(name); found != stored->end()) {
      std::vector<TensorPiece> pieces = found->second;
      for (TensorPiece& piece : pieces) piece.values = cluster::fetched(piece.values);
      return read_mapped_region(pieces, region);
    }
    const std::optional<HostTensor> whole = computed ? computed(name) : std::nullopt;
    if (!whole) return std::nullopt;
    return read_region(*whole, region);
  };
}

}  // namespace shoal
