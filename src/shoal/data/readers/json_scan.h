// Finding where JSON values end without parsing them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

constexpr std::string_view kMarkdownFence = "```";

struct JsonExtent {
  enum class Status : uint8_t { complete, unfinished, line_ended, too_deep, too_wide };

  Status status;
  size_t size;  // of the value, or up to where scanning stopped
};

// Matches the brackets and quotes of the value that starts the text. A line end stops it inside a string, and
// anywhere if `one_line`.
JsonExtent scan_json_value(std::string_view text, bool one_line);

// The length of the white space, and of the marks that joining files leaves behind, at the start.
size_t json_space_length(std::string_view text);

struct JsonMember {
  std::string_view key;  // as written, without its quotes
  size_t value_offset;
  bool holds_objects;     // a list whose first element is an object
  size_t value_size = 0;  // 0 if the value does not end within the text
};

// The members of the object that starts the text, as far as the text goes.
std::vector<JsonMember> scan_json_members(std::string_view text);

// With null in place of the NaN and Infinity that Python writes.
std::string without_non_finite_numbers(std::string_view text);

}  // namespace shoal
