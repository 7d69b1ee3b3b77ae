// Low-rank adapters on a model's linear layers.
#pragma once

#include "shoal/formats/peft.h"
#include "shoal/nn/parameters.h"

namespace shoal {

// The shortest endings of paths that name every linear layer but the routers.
std::vector<std::string> default_lora_targets(const ParameterSet& set);

// An adapter without its values: by the path of each layer that it adapts.
struct LoraSize {
  int64_t rank = 0;
  float scale = 1;
};
using AdapterOutline = std::map<std::string, LoraSize>;

// On the layers whose paths end in one of the config's targets. Throws InputError for one that names no
// layer.
AdapterOutline outline_of(const ParameterSet& set, const LoraConfig& config);
AdapterOutline outline_of(const Adapter& adapter);

// Declares its parameters, after any other adapter's. Fresh values for them change nothing until trained.
void declare_adapter(ParameterSet& set, const AdapterOutline& outline);
// Its matrices, under the names that its parameters have as the model's adapter number `index`.
NamedTensors adapter_tensors(const Adapter& adapter, size_t index);

// A layer's weight with the adapter's change added, in f32; itself if the adapter leaves the layer alone.
HostTensor merged_weight(const LinearSite& site, const Adapter& adapter, const HostTensor& weight);

// Throws InputError unless each of the adapter's matrices fits a linear layer of the model.
void check_adapter_fits(const ParameterSet& set, const Adapter& adapter);

}  // namespace shoal
