// Safetensors checkpoints whose weights are stored as FP8 or MXFP4.
#pragma once

#include "shoal/base/json_fields.h"
#include "shoal/formats/safetensors.h"

namespace shoal {

// Throws InputError for a quantization_config of any other kind.
void check_stored_quantization(const JsonFields& config);

// Joins each quantised weight with its scales, under the name that it has in an unquantised checkpoint: FP8
// as f32, and MXFP4 as blocks. Drops the scales of activations, which are not quantised. Reads no bytes.
void join_quantized(const JsonFields& config, StoredTensors& stored, const std::string& where);

// Of the parameters in a layer of experts, if the config says that they are blocks.
std::optional<DType> stored_expert_blocks(const JsonFields& config);

}  // namespace shoal
