// Matching stored tensors to a model's parameters.
#pragma once

#include "shoal/formats/peft.h"
#include "shoal/formats/safetensors.h"
#include "shoal/models/model.h"

namespace shoal {

// Renames what checkpoints store in other ways: without the base model's prefix (as GPT-2's are), a tied
// table under the head's name, or all experts in one tensor. Drops buffers such as causal masks.
// Copies nothing. Throws InputError, starting with `where`, for a tensor whose type cannot be a weight's.
// The only bytes read are those of a tied table that is stored twice, and `are_equal` may do that instead.
NamedTensors canonical_weights(const Model& model, const StoredTensors& stored, const std::string& where,
                               bool (*are_equal)(const HostTensor&, const HostTensor&) = nullptr);

// Throws InputError unless the tensors are exactly the model's parameters, in their stored shapes.
void check_weights(const Model& model, const NamedTensors& weights, const std::string& where);

// The same renaming for an adapter, which is then checked against its own config and the model.
Adapter canonical_adapter(const Model& model, const Adapter& stored);

}  // namespace shoal
