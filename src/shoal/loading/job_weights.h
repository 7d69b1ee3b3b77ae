// The tensors that a job starts from.
#pragma once

#include "shoal/parallel/model_shard.h"

namespace shoal {

struct JobWeights {
  std::shared_ptr<const NamedPieces> stored;  // by a parameter's name, or a checkpoint's for optimiser state
  // For a parameter whose stored values are not the ones to start from. Any thread may call it.
  std::function<std::optional<HostTensor>(const std::string& name)> computed;

  WeightReader reader() const;
  // Also those of a second model, with kFrozenPrefix before their names.
  JobWeights with_frozen(const JobWeights& frozen) const;
};

constexpr std::string_view kFrozenPrefix = "frozen/";

}  // namespace shoal
