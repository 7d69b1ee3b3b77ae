#include "shoal/tensor/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "shoal/base/error.h"
#include "shoal/tensor/shape.h"

namespace shoal {
namespace {

float widen_f16(uint16_t bits) {
  const uint32_t exponent = bits & 0x7c00U;
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  // No f32 subnormal may come up on the way: compute threads read those as zero.
  const float value = exponent == 0
                          ? static_cast<float>(bits & 0x3ffU) * 0x1p-24F
                          : std::bit_cast<float>(magnitude + ((exponent == 0x7c00U ? 224U : 112U) << 23));
  return (bits & 0x8000U) != 0 ? -value : value;
}

uint16_t narrow_f16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000U;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7e00U;
  if (magnitude >= 65520.0F) return sign | 0x7c00U;
  if (magnitude < 0x1p-14F) return sign | static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - (112U << 23);
  return sign | ((bits + 0xfffU + ((bits >> 13) & 1U)) >> 13);
}

uint16_t narrow_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return (bits >> 16) | 0x40U;
  return (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
}

template <class T>
T read_element(const void* data, size_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void write_element(void* data, size_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * sizeof(T), &value, sizeof(T));
}

float read_float(const void* data, DType dtype, size_t index) {
  if (dtype == DType::f32) return read_element<float>(data, index);
  const uint32_t bits = read_element<uint16_t>(data, index);
  return dtype == DType::bf16 ? std::bit_cast<float>(bits << 16) : widen_f16(bits);
}

void widen_blocks(const BlockFormat& format, const char* from, char* to, DType to_type, size_t count) {
  BlockFields fields{};
  std::array<float, kMostBlockSize> weights{};
  for (size_t done = 0; done < count; done += format.size, from += format.bytes) {
    read_block(format, from, fields);
    block_weights(format, fields, weights.data());
    convert_elements(weights.data(), DType::f32, to + done * size_of(to_type), to_type, format.size);
  }
}

}  // namespace

std::string_view name_of(DType dtype) {
  constexpr std::array kNames = {"f32", "bf16", "f16", "i32", "u8", "int8", "int4"};
  return has_blocks(dtype) ? block_format(dtype).name : kNames.at(static_cast<size_t>(dtype));
}

std::string_view torch_name_of(DType dtype) {
  constexpr std::array kNames = {"float32", "bfloat16", "float16", "int32"};
  return kNames.at(static_cast<size_t>(dtype));
}

std::optional<DType> floating_type_named(std::string_view name) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    if (name == name_of(dtype) || name == torch_name_of(dtype)) return dtype;
  }
  return std::nullopt;
}

void convert_elements(const void* from, DType from_type, void* to, DType to_type, size_t count) {
  if (from_type == to_type) {
    if (count > 0) std::memcpy(to, from, byte_size_of(to_type, {static_cast<int64_t>(count)}));
    return;
  }
  if (to_type > DType::f16 || (from_type > DType::f16 && !has_blocks(from_type)))
    fail("cannot convert {} to {}", name_of(from_type), name_of(to_type));
  if (has_blocks(from_type)) {
    widen_blocks(block_format(from_type), static_cast<const char*>(from), static_cast<char*>(to), to_type,
                 count);
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    const float value = read_float(from, from_type, i);
    if (to_type == DType::f32) {
      write_element(to, i, value);
    } else {
      write_element(to, i, to_type == DType::bf16 ? narrow_bf16(value) : narrow_f16(value));
    }
  }
}

}  // namespace shoal
