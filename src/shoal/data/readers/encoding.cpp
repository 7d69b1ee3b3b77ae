#include "shoal/data/readers/encoding.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "shoal/base/error.h"

namespace shoal {
namespace {

// Bytes 0x80 to 0x9f; the rest are their own code points. 0 is unassigned.
constexpr std::array<char16_t, 32> kWindows1252Extras = {
    u'€', 0,    u'‚', u'ƒ', u'„', u'…', u'†', u'‡', u'ˆ', u'‰', u'Š', u'‹', u'Œ', 0, u'Ž', 0,
    0,    u'‘', u'’', u'“', u'”', u'•', u'–', u'—', u'˜', u'™', u'š', u'›', u'œ', 0, u'ž', u'Ÿ'};

char16_t from_windows_1252(uint8_t byte) {
  return byte >= 0x80 && byte < 0xa0 ? kWindows1252Extras[byte - 0x80] : byte;
}

uint32_t wide_unit(std::string_view bytes, size_t at, WideEncoding encoding) {
  uint32_t unit = 0;
  for (size_t i = 0; i < encoding.unit_bytes; ++i) {
    unit =
        unit << 8 | static_cast<uint8_t>(bytes[at + (encoding.big_endian ? i : encoding.unit_bytes - 1 - i)]);
  }
  return unit;
}

bool is_evident(std::string_view head, WideEncoding encoding) {
  const size_t units = head.size() / encoding.unit_bytes;
  size_t ascii = 0;
  size_t spacing = 0;
  for (size_t i = 0; i < units; ++i) {
    const uint32_t unit = wide_unit(head, i * encoding.unit_bytes, encoding);
    if (i == 0 && unit == 0xfeff) return true;
    if (unit == 0 || unit > 0x10ffff) return false;
    ascii += unit < 0x80 ? 1 : 0;
    spacing += unit == ' ' || unit == '\n' ? 1 : 0;
  }
  // Some Chinese characters look like ASCII in the other byte order, but none like a space or a newline.
  return ascii * 2 > units || (spacing >= 2 && ascii * 20 > units);
}

size_t put_utf8(uint32_t code, char* out) {
  const auto signed_code = static_cast<utf8proc_int32_t>(code);
  if (utf8proc_codepoint_valid(signed_code)) {
    return utf8proc_encode_char(signed_code, reinterpret_cast<utf8proc_uint8_t*>(out));
  }
  *out = '\xff';
  return 1;
}

// 0 if the bytes do not start with a valid character.
size_t utf8_sequence_length(std::string_view bytes) {
  utf8proc_int32_t code = 0;
  const auto* data = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
  return std::max<utf8proc_ssize_t>(utf8proc_iterate(data, std::ssize(bytes), &code), 0);
}

size_t skip_ascii(std::string_view bytes, size_t at) {
  for (uint64_t word = 0; at + sizeof word <= bytes.size(); at += sizeof word) {
    std::memcpy(&word, bytes.data() + at, sizeof word);
    if ((word & 0x8080808080808080ULL) != 0) break;
  }
  while (at < bytes.size() && static_cast<uint8_t>(bytes[at]) < 0x80) ++at;
  return at;
}

class WideBytes final : public ByteSource {
 public:
  WideBytes(ByteInput input, WideEncoding encoding, std::string name)
      : input_(std::move(input)), encoding_(encoding), name_(std::move(name)) {}

  size_t read(char* out, size_t capacity) override {
    // No unit grows to more than twice its size. The 2 bytes more complete a surrogate pair.
    const size_t wanted = std::max<size_t>(capacity / 2 - 2, 1);
    const std::string_view wide = input_.peek(wanted + 3);
    if (!wide.empty() && wide.size() < encoding_.unit_bytes) {
      fail_input("{}: the UTF-{} text ends inside a character; the file was probably cut short", name_,
                 encoding_.unit_bytes * 8);
    }
    size_t at = 0;
    size_t size = 0;
    while (at < wanted && at + encoding_.unit_bytes <= wide.size())
      size += put_utf8(decode(wide, at), out + size);
    input_.consume(at);
    return size;
  }

 private:
  uint32_t decode(std::string_view wide, size_t& at) const {
    const uint32_t unit = wide_unit(wide, at, encoding_);
    at += encoding_.unit_bytes;
    if (encoding_.unit_bytes != 2 || (unit & 0xfc00) != 0xd800 || at + 2 > wide.size()) return unit;
    const uint32_t low = wide_unit(wide, at, encoding_);
    if ((low & 0xfc00) != 0xdc00) return unit;
    at += 2;
    return 0x10000 + ((unit & 0x3ff) << 10 | (low & 0x3ff));
  }

  ByteInput input_;
  WideEncoding encoding_;
  std::string name_;
};

}  // namespace

std::optional<WideEncoding> detect_wide_encoding(std::string_view head) {
  // UTF-32's little-endian mark starts with UTF-16's, so it goes first.
  constexpr std::array<WideEncoding, 4> kEncodings = {{{4, false}, {4, true}, {2, false}, {2, true}}};
  if (head.starts_with("\xfe\xff")) return WideEncoding{2, true};
  for (const WideEncoding encoding : kEncodings) {
    if (is_evident(head, encoding)) return encoding;
  }
  return std::nullopt;
}

ByteInput wide_to_utf8(ByteInput input, WideEncoding encoding, const std::string& name) {
  return ByteInput(std::make_unique<WideBytes>(std::move(input), encoding, name));
}

size_t find_invalid_utf8(std::string_view bytes) {
  for (size_t at = skip_ascii(bytes, 0); at < bytes.size(); at = skip_ascii(bytes, at)) {
    const size_t length = utf8_sequence_length(bytes.substr(at));
    if (length == 0) return at;
    at += length;
  }
  return std::string_view::npos;
}

bool has_utf8_sequence(std::string_view bytes) {
  for (size_t at = skip_ascii(bytes, 0); at < bytes.size(); at = skip_ascii(bytes, at + 1)) {
    if (utf8_sequence_length(bytes.substr(at)) > 0) return true;
  }
  return false;
}

bool looks_like_windows_1252(std::string_view bytes) {
  // Where DOS, Mac and Central European encodings have letters, this one has symbols that no word contains.
  constexpr std::u16string_view kSignsInWords = u"’‘–—…šœž\u00a0\u00ad´·";
  const auto is_small_letter = [&](size_t at) {
    return at < bytes.size() && bytes[at] >= 'a' && bytes[at] <= 'z';
  };
  size_t letter_run = 0;
  size_t sign_run = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    const auto byte = static_cast<uint8_t>(bytes[at]);
    const bool sign = byte >= 0x80 && byte < 0xc0;
    letter_run = byte >= 0xc0 ? letter_run + 1 : 0;
    sign_run = byte >= 0x80 && byte != 0xa0 ? sign_run + 1 : 0;
    // Cyrillic, Greek and East Asian words have no ASCII in them.
    if (letter_run > 3 || sign_run > 5) return false;
    if (!sign) continue;
    const char16_t code = from_windows_1252(byte);
    const bool inside_word = is_small_letter(at - 1) && is_small_letter(at + 1);
    if (code == 0 || (inside_word && kSignsInWords.find(code) == std::u16string_view::npos)) return false;
  }
  return true;
}

std::string windows_1252_to_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  std::array<char, 4> sequence{};
  for (const char byte : bytes)
    text.append(sequence.data(), put_utf8(from_windows_1252(byte), sequence.data()));
  return text;
}

}  // namespace shoal
