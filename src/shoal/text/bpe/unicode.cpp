#include "shoal/text/bpe/unicode.h"

#include <utf8proc.h>

#include <array>
#include <cstring>

namespace shoal::bpe {
namespace {

bool is_white_space(int32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  const auto category = utf8proc_category(code);
  return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

size_t skip_ascii(std::string_view bytes, size_t at) {
  for (uint64_t word = 0; at + sizeof word <= bytes.size(); at += sizeof word) {
    std::memcpy(&word, bytes.data() + at, sizeof word);
    if ((word & 0x8080808080808080ULL) != 0) break;
  }
  while (at < bytes.size() && static_cast<uint8_t>(bytes[at]) < 0x80) ++at;
  return at;
}

// Printable bytes stand for themselves, and the 68 others take the code points from 256 on.
struct ByteAlphabet {
  std::array<int16_t, 256> code_of_byte{};
  std::array<int16_t, 256 + 68> byte_of_code{};

  constexpr ByteAlphabet() {
    byte_of_code.fill(-1);
    int16_t spare = 256;
    for (int16_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      code_of_byte[byte] = printable ? byte : spare++;
      byte_of_code[code_of_byte[byte]] = byte;
    }
  }
};
constexpr ByteAlphabet kByteAlphabet;

}  // namespace

Character first_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xc2 || lead > 0xf4) return {};
  const size_t size = 2 + static_cast<size_t>(lead >= 0xe0) + static_cast<size_t>(lead >= 0xf0);
  // The second byte's limits rule out overlong forms, surrogates and code points past U+10FFFF.
  uint8_t low = 0x80;
  uint8_t high = 0xbf;
  if (lead == 0xe0) low = 0xa0;
  if (lead == 0xf0) low = 0x90;
  if (lead == 0xed) high = 0x9f;
  if (lead == 0xf4) high = 0x8f;
  int32_t code = lead & (0x7f >> size);
  for (size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {Character::kUnfinished, i};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {Character::kInvalid, i};
    code = code << 6 | (byte & 0x3f);
    low = 0x80;
    high = 0xbf;
  }
  return {code, size};
}

Character last_character(std::string_view text) {
  for (size_t size = 1; size <= 4 && size <= text.size(); ++size) {
    const Character character = first_character(text.substr(text.size() - size));
    if (character.valid()) return character.size == size ? character : Character{};
  }
  return {};
}

size_t valid_prefix(std::string_view text) {
  size_t size = skip_ascii(text, 0);
  while (size < text.size()) {
    const Character character = first_character(text.substr(size));
    if (!character.valid()) break;
    size = skip_ascii(text, size + character.size);
  }
  return size;
}

void append_character(std::string& out, int32_t code) {
  std::array<uint8_t, 4> bytes{};
  out.append(reinterpret_cast<const char*>(bytes.data()), utf8proc_encode_char(code, bytes.data()));
}

size_t append_repaired(std::string& out, std::string_view bytes) {
  while (true) {
    const size_t valid = valid_prefix(bytes);
    out += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return 0;
    const Character broken = first_character(bytes);
    if (broken.code == Character::kUnfinished) return broken.size;
    append_character(out, 0xfffd);
    bytes.remove_prefix(broken.size);
  }
}

size_t leading_space(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Character character = first_character(text.substr(size));
    if (!is_white_space(character.code)) break;
    size += character.size;
  }
  return size;
}

size_t trailing_space(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Character character = last_character(text.substr(0, text.size() - size));
    if (!is_white_space(character.code)) break;
    size += character.size;
  }
  return size;
}

bool is_word_character(int32_t code) {
  const auto category = utf8proc_category(code);
  const bool joiner = code == 0x200c || code == 0x200d;
  // Letters, marks, decimal digits and letter-like numbers are consecutive categories.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || joiner;
}

std::string spell_bytes(std::string_view bytes) {
  std::string token;
  for (const char byte : bytes)
    append_character(token, kByteAlphabet.code_of_byte[static_cast<uint8_t>(byte)]);
  return token;
}

std::optional<std::string> spelled_bytes(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const auto [code, size] = first_character(token);
    if (code < 0 || code >= std::ssize(kByteAlphabet.byte_of_code) || kByteAlphabet.byte_of_code[code] < 0) {
      return std::nullopt;
    }
    bytes += static_cast<char>(kByteAlphabet.byte_of_code[code]);
    token.remove_prefix(size);
  }
  return bytes;
}

}  // namespace shoal::bpe
