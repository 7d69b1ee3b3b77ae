// GGUF's types of tensors.
#pragma once

#include <string>

#include "shoal/tensor/dtype.h"

namespace shoal {

// Throws InputError, starting with `what`, for a type that shoal lacks.
DType type_in_gguf(uint32_t number, const std::string& what);
uint32_t gguf_number_of(DType dtype);

}  // namespace shoal
