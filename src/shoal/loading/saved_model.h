// Writing a run's model as a folder that transformers, or PEFT, loads as it is.
#pragma once

#include "shoal/loading/model_description.h"
#include "shoal/loading/starting_weights.h"

namespace shoal {

// The narrowest type that the model may be saved in: that of the starting weights, or for fresh ones the
// config's; but f32 if `precision` is.
DType saved_type_for(const ModelDescription& description, const StartingWeights& start, DType precision);

// Everything but the weights: the config or the adapter's config, and the text files.
void write_model_files(FileSystem& files, const Path& folder, const ModelDescription& description,
                       const StartingWeights& start, DType saved_type);

// The tokenizer, templates and generation config, where the model has them.
void write_text_files(FileSystem& files, const Path& folder, const ModelDescription& description);

// Makes the adapter's configs in a run name the base of `lora`, where they name another.
void follow_base(FileSystem& files, const RunPaths& run, const LoraConfig& lora);

// The run's model files, and the weights, which are asked for one at a time. An adapter is saved in f32, and
// a whole model in the first of the specs' type, f16 and f32 that keeps the tune; the reporter is told which.
void write_model(FileSystem& files, const Path& folder, const RunPaths& run, const Model& model,
                 const std::vector<TensorSpec>& specs, const TensorSource& source, Reporter& reporter);

}  // namespace shoal
