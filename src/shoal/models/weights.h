// Between a model's parameters and the tensors in its files.
#pragma once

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

// Those of the other models in a checkpoint, such as a vision tower, under their stored names.
NamedTensors carried_weights(const Model& model, const StoredTensors& stored);

// As write_model_weights, in the names and layout that the family is published in. `source` is asked for each
// parameter once; buffers are written in f32, and `carried` keep their own types.
void write_stored_weights(FileSystem& files, const Path& folder, const Model& model, DType type,
                          const TensorSource& source, const NamedTensors& carried,
                          const TensorMetadata& metadata);

}  // namespace shoal
