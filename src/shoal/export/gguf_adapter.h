// An adapter alone, as the GGUF file that llama.cpp's --lora takes.
#pragma once

#include "shoal/export/exported_model.h"

namespace shoal {

// Throws InputError for what llama.cpp would not apply, or would apply differently.
ExportWriter gguf_adapter_writer(const ExportedModel& model);

}  // namespace shoal
