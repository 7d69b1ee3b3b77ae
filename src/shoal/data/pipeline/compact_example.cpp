#include "shoal/data/pipeline/compact_example.h"

namespace shoal {
namespace {

// Each input is one varint, its id above these flags. A target that is not the next input follows it.
constexpr uint64_t kOpensSegment = 1;
constexpr uint64_t kTargetFollows = 2;
constexpr int kFlagBits = 2;

void put_varint(uint64_t value, std::string& bytes) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
}

}  // namespace

std::string compact_example(const Example& example) {
  std::string bytes;
  put_varint(example.target_bytes, bytes);
  const size_t size = example.inputs.size();
  put_varint(size, bytes);
  for (size_t i = 0; i < size; ++i) {
    const bool target_follows = i + 1 == size || example.targets[i] != example.inputs[i + 1];
    const uint64_t flags =
        (example.positions[i] == 0 ? kOpensSegment : 0) | (target_follows ? kTargetFollows : 0);
    put_varint((static_cast<uint64_t>(example.inputs[i]) << kFlagBits) | flags, bytes);
    if (target_follows) put_varint(int64_t{example.targets[i]} - kNoTarget, bytes);
  }
  bytes.shrink_to_fit();
  return bytes;
}

Example expand_example(std::string_view bytes) {
  Example example;
  example.target_bytes = static_cast<int64_t>(take_varint(bytes));
  const size_t size = take_varint(bytes);
  example.inputs.resize(size);
  example.targets.resize(size);
  example.positions.resize(size);
  bool is_previous_target = false;
  for (size_t i = 0; i < size; ++i) {
    const uint64_t word = take_varint(bytes);
    example.inputs[i] = static_cast<int32_t>(word >> kFlagBits);
    example.positions[i] = (word & kOpensSegment) != 0 ? 0 : example.positions[i - 1] + 1;
    if (is_previous_target) example.targets[i - 1] = example.inputs[i];
    is_previous_target = (word & kTargetFollows) == 0;
    if (!is_previous_target) {
      example.targets[i] = static_cast<int32_t>(static_cast<int64_t>(take_varint(bytes)) + kNoTarget);
    }
  }
  return example;
}

}  // namespace shoal
