#include "shoal/base/text_file.h"

#include <iconv.h>

#include <array>
#include <cctype>
#include <cerrno>

#include "shoal/base/error.h"

namespace shoal {
namespace {

// People write "latin-2" and Python "utf_16_le", which iconv knows as LATIN2 and UTF16LE.
std::string bare_encoding_name(const std::string& name) {
  std::string bare;
  for (const unsigned char c : name) {
    if (std::isalnum(c) != 0) bare += static_cast<char>(std::toupper(c));
  }
  return bare;
}

iconv_t open_converter(const std::string& encoding) {
  std::string bare = bare_encoding_name(encoding);
  // iconv's own Shift JIS reads a backslash as a yen sign, which would change every escape in JSON.
  if (bare == "SHIFTJIS" || bare == "SJIS") bare = "CP932";
  if (bare == "MACROMAN") bare = "MACINTOSH";
  if (bare == "UTF8SIG") bare = "UTF8";
  // After a slash iconv takes options, which drop or replace characters.
  if (!bare.empty() && encoding.find('/') == std::string::npos) {
    for (const std::string& name : {bare, encoding}) {
      iconv_t converter = ::iconv_open("UTF-8", name.c_str());
      if (reinterpret_cast<intptr_t>(converter) != -1) return converter;
    }
  }
  fail_input("--encoding: '{}' is no encoding known here, as windows-1252 is; iconv --list names them all",
             encoding);
}

}  // namespace

std::optional<TextEncoding> marked_encoding(std::string_view head) {
  if (head.starts_with(kUtf8ByteOrderMark)) return TextEncoding{};
  // UTF-32's little-endian mark starts with UTF-16's, so it goes first.
  if (head.starts_with(std::string_view("\xff\xfe\0\0", 4))) return TextEncoding{"UTF-32LE", 4};
  if (head.starts_with(std::string_view("\0\0\xfe\xff", 4))) return TextEncoding{"UTF-32BE", 4};
  if (head.starts_with("\xff\xfe")) return TextEncoding{"UTF-16LE", 2};
  if (head.starts_with("\xfe\xff")) return TextEncoding{"UTF-16BE", 2};
  return std::nullopt;
}

TextDecoder::TextDecoder(const std::string& encoding) : converter_(open_converter(encoding), ::iconv_close) {}

TextDecoder::Stop TextDecoder::decode(std::string_view& bytes, std::string& text) {
  std::array<char, 4096> piece{};
  while (!bytes.empty()) {
    char* from = const_cast<char*>(bytes.data());
    char* to = piece.data();
    size_t left = bytes.size();
    size_t room = piece.size();
    const int cause = ::iconv(converter_.get(), &from, &left, &to, &room) == SIZE_MAX ? errno : 0;
    text.append(piece.data(), to);
    bytes.remove_prefix(bytes.size() - left);
    if (cause == EILSEQ) return Stop::invalid;
    if (cause == EINVAL) return Stop::cut_short;
  }
  return Stop::done;
}

void TextDecoder::finish(std::string& text) {
  std::array<char, 32> piece{};
  char* to = piece.data();
  size_t room = piece.size();
  ::iconv(converter_.get(), nullptr, nullptr, &to, &room);
  text.append(piece.data(), to);
}

uint64_t count_line_ends(std::string_view text) {
  constexpr size_t kNone = std::string_view::npos;
  uint64_t count = 0;
  for (size_t at = text.find('\n'); at != kNone; at = text.find('\n', at + 1)) ++count;
  for (size_t at = text.find('\r'); at != kNone; at = text.find('\r', at + 1)) {
    count += text.substr(at + 1).starts_with('\n') ? 0 : 1;
  }
  return count;
}

void unify_line_ends(std::string& text) {
  size_t kept = text.find('\r');
  if (kept == std::string::npos) return;
  for (size_t at = kept; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] == '\n') continue;
    text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
}

std::string read_text_file(const Path& path) {
  const std::string stored = read_file(path);
  const std::string encoding = marked_encoding(stored).value_or(TextEncoding{}).name;
  std::string_view rest = stored;
  std::string text;
  const bool whole = TextDecoder(encoding).decode(rest, text) == TextDecoder::Stop::done;
  // UTF-16 without its mark passes for UTF-8 with zero bytes.
  if (const size_t zero = text.find('\0'); !whole || zero != std::string::npos) {
    fail_input("{}:{}: the text is not valid {}; save the file as UTF-8", path.string(),
               1 + count_line_ends(std::string_view(text).substr(0, zero)), encoding);
  }
  while (text.starts_with(kUtf8ByteOrderMark)) text.erase(0, kUtf8ByteOrderMark.size());
  unify_line_ends(text);
  return text;
}

}  // namespace shoal
