// A model's weights under llama.cpp's names, and in its layouts and types.
#pragma once

#include "shoal/api/export/gguf_settings.h"

namespace shoal {

// Nothing is read until the tensors are written, so the arguments must last until then.
std::vector<GgufTensor> gguf_tensors(const ExportedModel& model, const GgufSettings& settings, GgufType type,
                                     const ExportReader& read);

}  // namespace shoal
