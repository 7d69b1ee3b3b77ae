#pragma once

#include "shoal/parallel/model_shard.h"

namespace shoal::test {

// A WeightReader under which every parameter starts fresh.
inline std::optional<HostTensor> nothing_stored(const std::string& /*name*/, const Region& /*region*/) {
  return std::nullopt;
}

// All of a model on one rank.
inline void load_fresh(Backend& backend, Model& model, Placement placement = {}) {
  ModelShard(backend, model).load(nothing_stored, placement, placement, 1);
}

}  // namespace shoal::test
