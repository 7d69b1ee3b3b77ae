// Element types and conversions between them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "shoal/tensor/block_format.h"

namespace shoal {

// f16 and u8 are for storage only: no operation computes in them. The rest are quantised weight matrices,
// which a backend holds in a layout of its own. Only op::Quantize makes int8 and int4; the others come from
// files.
enum class DType : uint8_t {
  f32,
  bf16,
  f16,
  i32,
  u8,
  int8,
  int4,
  q4_0,
  q4_1,
  q5_0,
  q5_1,
  q8_0,
  q2_k,
  q3_k,
  q4_k,
  q5_k,
  q6_k,
  iq4_nl,
  iq4_xs,
  mxfp4,
  half_q4_k,
  half_q5_k,
  half_q6_k
};

constexpr bool is_quantized(DType dtype) { return dtype >= DType::int8; }
constexpr bool has_blocks(DType dtype) { return dtype >= DType::q4_0; }

constexpr DType block_type(size_t index) {
  return static_cast<DType>(static_cast<size_t>(DType::q4_0) + index);
}
constexpr size_t block_index(DType dtype) {
  return static_cast<size_t>(dtype) - static_cast<size_t>(DType::q4_0);
}
constexpr const BlockFormat& block_format(DType dtype) { return kBlockFormats[block_index(dtype)]; }
// What a row's length must be a multiple of.
constexpr int64_t block_size(DType dtype) { return has_blocks(dtype) ? block_format(dtype).size : 1; }

// Of one element that is not quantised.
constexpr size_t size_of(DType dtype) {
  if (dtype == DType::u8) return 1;
  return dtype == DType::f32 || dtype == DType::i32 ? 4 : 2;
}

std::string_view name_of(DType dtype);        // "bf16"
std::string_view torch_name_of(DType dtype);  // "bfloat16"
// By either name.
std::optional<DType> floating_type_named(std::string_view name);

// Converts `count` elements between floating types, rounding to nearest even, or from whole blocks to a
// floating type; or copies when the types are equal. Neither pointer need be aligned.
void convert_elements(const void* from, DType from_type, void* to, DType to_type, size_t count);

}  // namespace shoal
