#include "shoal/formats/gguf_blocks.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace shoal {
namespace {

constexpr size_t kBlockScaleBytes = 2;
constexpr float kF16Overflow = 65520;  // the least that rounds to infinity

bool has_blocks(GgufType type) { return type == GgufType::q8_0 || type == GgufType::q4_0; }

// With its sign; the first of equals.
float farthest_from_zero(std::span<const float> values) {
  float farthest = 0;
  for (const float value : values) {
    if (std::fabs(value) > std::fabs(farthest)) farthest = value;
  }
  return farthest;
}

// Returns what to multiply values by. A scale too small to invert is 0 in f16 anyway.
float put_block_scale(float scale, char* block) {
  convert_elements(&scale, DType::f32, block, DType::f16, 1);
  return std::isnormal(scale) ? 1 / scale : 0;
}

// A value is scale x integer, from -127 to 127.
bool put_q8_0_block(std::span<const float> values, char* block) {
  const float scale = std::fabs(farthest_from_zero(values)) / 127;
  const float inverse = put_block_scale(scale, block);
  char* out = block + kBlockScaleBytes;
  for (const float value : values) *out++ = static_cast<char>(std::lround(value * inverse));
  return scale < kF16Overflow;
}

// A value is scale x (integer - 8), and the farthest from zero gets integer 0. The block's first half is in
// the low halves of the bytes.
bool put_q4_0_block(std::span<const float> values, char* block) {
  constexpr size_t kHalf = kGgufBlockSize / 2;
  const float scale = farthest_from_zero(values) / -8;
  const float inverse = put_block_scale(scale, block);
  const auto level = [&](size_t i) { return std::min(15, static_cast<int>(values[i] * inverse + 8.5F)); };
  for (size_t i = 0; i < kHalf; ++i)
    block[kBlockScaleBytes + i] = static_cast<char>(level(i) | level(i + kHalf) << 4);
  return std::fabs(scale) < kF16Overflow;
}

int block_integer(GgufType type, const char* integers, size_t i) {
  constexpr size_t kHalf = kGgufBlockSize / 2;
  if (type == GgufType::q8_0) return static_cast<int8_t>(integers[i]);
  const auto pair = static_cast<uint8_t>(integers[i % kHalf]);
  return (i < kHalf ? pair & 15 : pair >> 4) - 8;
}

}  // namespace

std::optional<DType> floating_type_of(GgufType type) {
  if (has_blocks(type)) return std::nullopt;
  if (type == GgufType::f32) return DType::f32;
  return type == GgufType::f16 ? DType::f16 : DType::bf16;
}

GgufType gguf_type_for_rows(GgufType wanted, int64_t length) {
  return has_blocks(wanted) && length % kGgufBlockSize != 0 ? GgufType::f16 : wanted;
}

uint64_t gguf_byte_size(GgufType type, int64_t count) {
  if (!has_blocks(type)) return count * (type == GgufType::f32 ? 4 : 2);
  const size_t integer_bytes = type == GgufType::q8_0 ? kGgufBlockSize : kGgufBlockSize / 2;
  return count / kGgufBlockSize * (kBlockScaleBytes + integer_bytes);
}

bool append_gguf_values(GgufType type, std::span<const float> values, std::string& bytes) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return false;
  const size_t start = bytes.size();
  bytes.resize(start + gguf_byte_size(type, std::ssize(values)));
  char* out = bytes.data() + start;
  if (const std::optional<DType> floating = floating_type_of(type)) {
    convert_elements(values.data(), DType::f32, out, *floating, values.size());
    return type != GgufType::f16 || std::fabs(farthest_from_zero(values)) < kF16Overflow;
  }
  const auto put_block = type == GgufType::q8_0 ? put_q8_0_block : put_q4_0_block;
  const uint64_t block_bytes = gguf_byte_size(type, kGgufBlockSize);
  for (size_t at = 0; at < values.size(); at += kGgufBlockSize, out += block_bytes) {
    if (!put_block(values.subspan(at, kGgufBlockSize), out)) return false;
  }
  return true;
}

double gguf_block_error(GgufType type, std::span<const float> values) {
  std::string bytes;
  if (!append_gguf_values(type, values, bytes)) return std::numeric_limits<double>::infinity();
  double sum = 0;
  const char* block = bytes.data();
  for (size_t at = 0; at < values.size();
       at += kGgufBlockSize, block += gguf_byte_size(type, kGgufBlockSize)) {
    float scale = 0;
    convert_elements(block, DType::f16, &scale, DType::f32, 1);
    for (size_t i = 0; i < kGgufBlockSize; ++i) {
      const double error =
          values[at + i] - scale * static_cast<float>(block_integer(type, block + kBlockScaleBytes, i));
      sum += error * error;
    }
  }
  return sum;
}

}  // namespace shoal
