// A partition spec for every parameter of a model: what its layers declare, and a recipe's exceptions.
#pragma once

#include "shoal/models/model.h"
#include "shoal/parallel/layout.h"

namespace shoal {

struct ParameterRule {
  static constexpr int64_t kEmbedding = -1;

  Parameter* parameter = nullptr;
  PartitionSpec spec;  // with an entry for each dimension, and without the axes of size 1

  int64_t block = kEmbedding;      // the final norm and an untied head come after the last
  const Branch* branch = nullptr;  // of a parameter under one's path
  int64_t expert = -1;             // `expert` places whole experts, so it is in no spec
  Split split;
  std::optional<Split> gathered;  // of its inputs, as Layout::gathers_inputs has them
  int model_dimension = -1;       // where its layer has `model` split it
  bool adapts_head = false;
  bool follows_embedding = false;  // it is of Network::share, which has the embedding's whole result
};

// In the order of the base's parameters, then the adapters', which follow the layers that they adapt. Throws
// InputError for an override that names nothing or does not fit.
std::vector<ParameterRule> sharding_rules(Model& model, const Mesh& mesh, const SpecOverrides& overrides,
                                          bool gathers_inputs = false);

}  // namespace shoal
