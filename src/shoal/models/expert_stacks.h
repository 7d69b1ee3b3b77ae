// transformers holds a layer's experts in two tensors: gate_up_proj [experts, 2 * inner, width], or up_proj
// if they are not gated, and down_proj [experts, width, inner]. shoal has a layer for each, and converts at
// the border.
#pragma once

#include "shoal/formats/safetensors.h"
#include "shoal/models/model.h"

namespace shoal {

struct ExpertStack {
  std::string name;
  const MixtureSite* mixture = nullptr;
  std::vector<const LinearSite*> layers;  // by expert, and for each, gate before up
  bool is_interleaved = false;            // see WeightNames

  int64_t experts() const { return std::ssize(mixture->down); }
  int64_t layers_each() const { return std::ssize(layers) / experts(); }
  // As [experts, out, in], however it is stored.
  Shape shape() const { return {experts(), layers_each() * layers[0]->outputs(), layers[0]->inputs()}; }

  // Of an expert's outputs, as rows, those of its layer number `part`; and all of them from its layers'.
  HostTensor own_rows(const HostTensor& all, int64_t part) const;
  HostTensor all_rows(const std::vector<HostTensor>& parts) const;
};

// Each mixture's down_proj, then its gate_up_proj.
std::vector<ExpertStack> expert_stacks(const Model& model);

// Replaces the stack's tensors, if they are there in the right shapes, by its layers'.
void unstack(const ExpertStack& stack, NamedTensors& weights);

// The way back: its tensors, each yet to be derived from `source`, which must outlive them.
NamedTensors stacked(const ExpertStack& stack, DType type, const TensorSource& source);

}  // namespace shoal
