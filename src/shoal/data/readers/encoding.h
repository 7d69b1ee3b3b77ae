// Recognising text encodings and turning them into UTF-8.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "shoal/data/readers/byte_input.h"

namespace shoal {

constexpr std::string_view kUtf8ByteOrderMark = "\xef\xbb\xbf";

// UTF-16 or UTF-32.
struct WideEncoding {
  size_t unit_bytes;
  bool big_endian;
};

// From a byte-order mark, or from where the zero bytes fall.
std::optional<WideEncoding> detect_wide_encoding(std::string_view head);

// A unit that is no character becomes a byte that is not UTF-8, so that its row can be named later.
ByteInput wide_to_utf8(ByteInput input, WideEncoding encoding, const std::string& name);

// The offset of the first byte that is not UTF-8, or npos.
size_t find_invalid_utf8(std::string_view bytes);

// Whether any character beyond ASCII is validly encoded, which seldom happens by chance.
bool has_utf8_sequence(std::string_view bytes);

// Whether the bytes read as Western European text in Windows-1252, rather than as another legacy encoding.
bool looks_like_windows_1252(std::string_view bytes);

std::string windows_1252_to_utf8(std::string_view bytes);

}  // namespace shoal
