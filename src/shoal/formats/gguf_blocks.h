// How a GGUF file stores the rows of a tensor.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "shoal/tensor/dtype.h"

namespace shoal {

// Numbered as in the file.
enum class GgufType : uint8_t { f32 = 0, f16 = 1, q4_0 = 2, q8_0 = 8, bf16 = 30 };

// A quantised row is a run of blocks, each an f16 scale and this many integers.
constexpr int64_t kGgufBlockSize = 32;

// Nothing for a type that has blocks.
std::optional<DType> floating_type_of(GgufType type);

// `wanted`, or f16 where rows of this length are not whole blocks.
GgufType gguf_type_for_rows(GgufType wanted, int64_t length);

uint64_t gguf_byte_size(GgufType type, int64_t count);

// Appends the values, which are whole blocks if the type has blocks, rounded as llama.cpp rounds them.
// False if one is not finite, or too large for the type; what was appended is then of no use.
bool append_gguf_values(GgufType type, std::span<const float> values, std::string& bytes);

// The sum of the squared errors of storing whole blocks in a type that has them. Infinite if it cannot.
double gguf_block_error(GgufType type, std::span<const float> values);

}  // namespace shoal
