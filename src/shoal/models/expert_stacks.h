// transformers holds a layer's experts in two tensors: gate_up_proj [experts, 2 * inner, width] and down_proj
// [experts, width, inner]. shoal has a layer for each, and converts at the border.
#pragma once

#include "shoal/nn/parameters.h"
#include "shoal/tensor/host_tensor.h"

namespace shoal {

struct ExpertStack {
  std::string name;
  const MixtureSite* mixture = nullptr;
  std::vector<const LinearSite*> layers;  // in the order of its rows

  int64_t experts() const { return std::ssize(mixture->down); }
  int64_t layers_each() const { return std::ssize(layers) / experts(); }
  Shape shape() const { return {experts(), layers_each() * layers[0]->outputs(), layers[0]->inputs()}; }
};

// Each mixture's down_proj, then its gate_up_proj.
inline std::vector<ExpertStack> expert_stacks(const ParameterSet& set) {
  std::vector<ExpertStack> stacks;
  for (const MixtureSite& mixture : set.mixtures) {
    stacks.push_back({mixture.path + ".down_proj", &mixture, mixture.down});
    stacks.push_back({mixture.path + ".gate_up_proj", &mixture});
    for (size_t expert = 0; expert < mixture.gate.size(); ++expert)
      stacks.back().layers.insert(stacks.back().layers.end(), {mixture.gate[expert], mixture.up[expert]});
  }
  return stacks;
}

// One of `parts` equal runs of the rows of a matrix, or of a stack of them.
inline HostTensor part_of_rows(const HostTensor& whole, size_t part, size_t parts) {
  const size_t size = whole.bytes.size() / parts;
  const int64_t columns = whole.shape.back();
  const auto rows = static_cast<int64_t>(element_count(whole.shape) / parts / columns);
  return {whole.dtype, {rows, columns}, whole.bytes.substr(part * size, size), whole.owner};
}

}  // namespace shoal
