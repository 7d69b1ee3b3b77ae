// The type that an export's weights are stored in.
#pragma once

#include "shoal/export/exported_model.h"

namespace shoal {

// As choose_storage, for the change that the adapter, or the run behind the weights, made.
Rounding choose_export_storage(const ExportedModel& model, std::span<const StorageType> types,
                               const ExportReader& read, Reporter& reporter);

// An adapter's base, or what a run started from if that is at hand. Otherwise empty.
EarlierWeights weights_before_tune(const ExportedModel& model);

}  // namespace shoal
