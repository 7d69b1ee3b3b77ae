// Writing a run's model as a folder that transformers, or PEFT, loads as it is.
#pragma once

#include "shoal/api/model_description.h"
#include "shoal/api/training/starting_weights.h"

namespace shoal {

// The type of the starting weights, or for fresh ones the config's; but f32 under f32 precision.
DType saved_type_for(const ModelDescription& description, const StartingWeights& start, DType precision);

// Everything but the weights: the config or the adapter's config, and the text files.
void write_model_files(FileSystem& files, const Path& folder, const ModelDescription& description,
                       const StartingWeights& start, DType saved_type);

// Makes the adapter's configs in a run name the base of `lora`, where they name another.
void follow_base(FileSystem& files, const RunPaths& run, const LoraConfig& lora);

// Those files, copied from `model_files`, and the weights, which are asked for one at a time.
void write_model(FileSystem& files, const Path& folder, const Path& model_files,
                 const std::vector<TensorSpec>& specs, const TensorSource& source);

}  // namespace shoal
