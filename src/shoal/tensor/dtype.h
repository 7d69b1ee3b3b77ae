// Element types and conversions between them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace shoal {

// f16 is for storage only: no operation computes in it. int8 and int4 are quantised weight matrices, which
// only op::Quantize makes, in a layout of the backend's own.
enum class DType : uint8_t { f32, bf16, f16, i32, int8, int4 };

constexpr bool is_quantized(DType dtype) { return dtype == DType::int8 || dtype == DType::int4; }

// Of one element that is not quantised.
constexpr size_t size_of(DType dtype) { return dtype == DType::f32 || dtype == DType::i32 ? 4 : 2; }

std::string_view name_of(DType dtype);        // "bf16"
std::string_view torch_name_of(DType dtype);  // "bfloat16"
// By either name.
std::optional<DType> floating_type_named(std::string_view name);

// Converts `count` elements between floating types, rounding to nearest even, or copies when the types are
// equal. Neither pointer need be aligned.
void convert_elements(const void* from, DType from_type, void* to, DType to_type, size_t count);

}  // namespace shoal
