// Low-rank adapters on a model's linear layers.
#pragma once

#include "shoal/formats/peft.h"
#include "shoal/nn/parameters.h"

namespace shoal {

// The shortest endings of paths that name every linear layer but the routers.
std::vector<std::string> default_lora_targets(const ParameterSet& set);

// Adds an adapter that changes nothing until it is trained, on the layers whose paths end in one of the
// config's targets. Throws InputError for a target that names no layer.
void add_fresh_adapter(Backend& backend, ParameterSet& set, const LoraConfig& config, uint64_t seed,
                       DType precision);

// Adds a stored adapter after any others. Throws InputError if it does not fit the model.
void add_adapter(Backend& backend, ParameterSet& set, const Adapter& adapter, Placement placement);

// A layer's weight with the adapter's change added, in f32; itself if the adapter leaves the layer alone.
HostTensor merged_weight(const LinearSite& site, const Adapter& adapter, const HostTensor& weight);

// Throws InputError unless each of the adapter's matrices fits a linear layer of the model.
void check_adapter_fits(const ParameterSet& set, const Adapter& adapter);

}  // namespace shoal
