// From an adapter's tensors as they train to the file that PEFT loads.
#pragma once

#include "shoal/formats/peft.h"
#include "shoal/formats/safetensors.h"

namespace shoal {

// Those that already have PEFT's layout are left as they are.
NamedTensors peft_tensors(const LoraConfig& config, const NamedTensors& tensors);

// The name in PEFT's file of a table that does not train itself, under a pair or some rows that do.
std::string frozen_table_name(const std::string& path, bool has_pair, bool has_rows);

// Checkpoints hold only what trains, so a run keeps such tables once, beside the adapter's config.
void write_frozen_tables(FileSystem& files, const Path& folder, const NamedTensors& tables);
NamedTensors with_frozen_tables(const Path& folder, NamedTensors trained);

// Completes a folder that has the config. Its frozen tables move into the one file of weights.
void write_trained_adapter(FileSystem& files, const Path& folder, const std::vector<TensorSpec>& trained,
                           const TensorSource& source);

}  // namespace shoal
