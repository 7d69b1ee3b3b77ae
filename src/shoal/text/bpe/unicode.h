// UTF-8 that may be broken, and the byte-level alphabet.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace shoal::bpe {

struct Character {
  static constexpr int32_t kInvalid = -1;
  static constexpr int32_t kUnfinished = -2;  // more bytes could still make it valid

  int32_t code = kInvalid;
  size_t size = 1;  // when broken, the bytes that one U+FFFD stands for

  bool valid() const { return code >= 0; }
};

// The text must not be empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

// How many bytes at the start of the text are UTF-8.
size_t valid_prefix(std::string_view text);

void append_character(std::string& out, int32_t code);

// Appends the bytes with U+FFFD for each broken sequence, except for an unfinished character at their end.
// Returns the size of that character.
size_t append_repaired(std::string& out, std::string_view bytes);

// Sizes in bytes of the white space at either end.
size_t leading_space(std::string_view text);
size_t trailing_space(std::string_view text);

// What \w matches.
bool is_word_character(int32_t code);

// Byte-level vocabularies spell each byte as a printable character: a space is "Ġ".
std::string spell_bytes(std::string_view bytes);
// Nothing if the token has a character outside that alphabet.
std::optional<std::string> spelled_bytes(std::string_view token);

}  // namespace shoal::bpe
