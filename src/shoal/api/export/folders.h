// Exports to the folders that transformers and PEFT load. The model must outlive the writer.
#pragma once

#include "shoal/api/export/exported_model.h"

namespace shoal {

ExportWriter hf_writer(const ExportedModel& model);

// Throws InputError unless the model is an adapter on a base that it can name.
ExportWriter peft_writer(const ExportedModel& model);

}  // namespace shoal
