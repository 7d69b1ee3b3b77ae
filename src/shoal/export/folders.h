// Exports to the folders that transformers and PEFT load. The model must outlive the writer.
#pragma once

#include "shoal/export/exported_model.h"

namespace shoal {

ExportWriter hf_writer(const ExportedModel& model, Reporter& reporter);

// Names the base only if it is on the Hub. Throws InputError unless the model is an adapter on a lasting
// base.
ExportWriter peft_writer(const ExportedModel& model, Reporter& reporter);

}  // namespace shoal
