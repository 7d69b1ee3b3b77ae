// Between adapters as PEFT stores them and as a model's layers take them.
#pragma once

#include "shoal/base/reporter.h"
#include "shoal/models/model.h"
#include "shoal/nn/lora.h"

namespace shoal {

// Under the model's names, with a pair for each expert. Throws InputError unless the adapter fits its own
// config and the model.
Adapter canonical_adapter(const Model& model, const Adapter& stored);

// The way back. Tensors that already have PEFT's layout are left as they are.
NamedTensors peft_tensors(const Model& model, const LoraConfig& config, const NamedTensors& tensors);

// What a new adapter trains. Its config is changed into one under which PEFT loads the result.
AdapterOutline settle_new_adapter(const Model& model, LoraConfig& lora, Reporter& reporter);

}  // namespace shoal
