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

JobWeights JobWeights::with_frozen(const JobWeights& frozen) const {
  const auto all = std::make_shared<NamedPieces>(*stored);
  for (const auto& [name, pieces] : *frozen.stored) (*all)[std::string(kFrozenPrefix) + name] = pieces;
  return {all,
          [own = computed, other = frozen.computed](const std::string& name) -> std::optional<HostTensor> {
            if (!name.starts_with(kFrozenPrefix)) return own ? own(name) : std::nullopt;
            return other ? other(name.substr(kFrozenPrefix.size())) : std::nullopt;
          }};
}

}  // namespace shoal
