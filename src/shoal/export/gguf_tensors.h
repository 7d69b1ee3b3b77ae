// A model's weights under llama.cpp's names, and in its layouts and types.
#pragma once

#include "shoal/export/gguf_settings.h"

namespace shoal {

// By its name in --gguf-type.
GgufType gguf_type_named(std::string_view name);

// The type that was asked for, or else those to choose from, in order. The model must outlive them.
std::vector<StorageType> gguf_storage_types(const ExportedModel& model);

// Nothing is read until the tensors are written, so the arguments must last until then.
std::vector<GgufTensor> gguf_tensors(const ExportedModel& model, GgufType type, const ExportReader& read);

}  // namespace shoal
