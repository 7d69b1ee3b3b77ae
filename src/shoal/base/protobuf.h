// Writing protocol buffers, for messages too few and too small to need a library.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>

namespace shoal::protobuf {

inline std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

template <class Number>
std::string little_endian(Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(Number)>>(number);
  return {bytes.begin(), bytes.end()};
}

// A field starts with its number and, in the low three bits, how it is encoded.
inline std::string integer_field(int number, int64_t value) { return varint(number << 3) + varint(value); }
inline std::string double_field(int number, double value) {
  return varint(number << 3 | 1) + little_endian(value);
}
inline std::string float_field(int number, float value) {
  return varint(number << 3 | 5) + little_endian(value);
}
inline std::string bytes_field(int number, const std::string& value) {
  return varint(number << 3 | 2) + varint(value.size()) + value;
}

}  // namespace shoal::protobuf
