// An exported model's weights as the tensors of a GGUF file.
#pragma once

#include "shoal/export/exported_model.h"
#include "shoal/export/gguf_types.h"
#include "shoal/formats/gguf.h"

namespace shoal {

// The types to choose among: the recipe's, or else the floating ones from the narrowest up. What blocks lose
// is known only once they are written, and counts as nothing here.
std::vector<StorageType> gguf_storage_types(const ExportedModel& model);

// Writes and syncs the file, and returns the sum of the squared errors of rounding. Blocks are rounded to
// suit the activations that `calibration` causes, if there is any. Weights that are stored in their type
// already are copied.
double write_gguf_model(FileSystem& files, const Path& path, const ExportedModel& model,
                        const GgufMetadata& metadata, const GgufFileType& type,
                        std::span<const Example> calibration, const ExportReader& read);

}  // namespace shoal
