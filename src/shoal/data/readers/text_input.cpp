#include "shoal/data/readers/text_input.h"

#include <algorithm>

#include "shoal/data/readers/encoding.h"

namespace shoal {
namespace {

void unify_line_ends(std::string& text) {
  size_t kept = text.find('\r');
  if (kept == std::string::npos) return;
  for (size_t at = kept; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] == '\n') continue;
    text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
}

}  // namespace

uint64_t count_line_ends(std::string_view text) {
  constexpr size_t kNone = std::string_view::npos;
  uint64_t count = 0;
  for (size_t at = text.find('\n'); at != kNone; at = text.find('\n', at + 1)) ++count;
  for (size_t at = text.find('\r'); at != kNone; at = text.find('\r', at + 1)) {
    count += text.substr(at + 1).starts_with('\n') ? 0 : 1;
  }
  return count;
}

size_t first_line_length(std::string_view text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  return std::min(line.find('\r'), line.size());
}

TextInput::TextInput(ByteInput bytes, std::string name, Reporter& reporter)
    : bytes_(std::move(bytes)), name_(std::move(name)), reporter_(&reporter) {
  const std::optional<WideEncoding> wide = detect_wide_encoding(peek(4096));
  if (wide) bytes_ = wide_to_utf8(std::move(bytes_), *wide, name_);
  const std::string_view head = peek(kHeadBytes);
  may_be_windows_1252_ = !wide && !has_utf8_sequence(head) && looks_like_windows_1252(head);
  while (peek(kUtf8ByteOrderMark.size()) == kUtf8ByteOrderMark) bytes_.consume(kUtf8ByteOrderMark.size());
  start_ = bytes_.offset();
}

void TextInput::consume(std::string_view raw) {
  const bool ends_in_return = raw.ends_with('\r');
  lines_passed_ += count_line_ends(raw);
  bytes_.consume(raw.size());
  if (ends_in_return && peek(1) == "\n") bytes_.consume(1);
}

void TextInput::skip_rest_of_line() {
  while (const size_t length = first_line_length(peek(size_t{16} << 10))) bytes_.consume(length);
}

std::string TextInput::decode(std::string_view raw, uint64_t line) const {
  std::string text;
  const size_t invalid = find_invalid_utf8(raw);
  if (invalid == std::string_view::npos) {
    text = raw;
  } else if (may_be_windows_1252_ && !has_utf8_sequence(raw) && looks_like_windows_1252(raw)) {
    reporter_->warn(fmt::format("{} is not UTF-8, so it is read as Windows-1252; check its accents", name_));
    text = windows_1252_to_utf8(raw);
  } else {
    throw BadRow(fmt::format(
        "{}: the text is not valid UTF-8 (byte 0x{:02x}); save the file as UTF-8, or convert it with iconv",
        place(line + count_line_ends(raw.substr(0, invalid))), static_cast<uint8_t>(raw[invalid])));
  }
  unify_line_ends(text);
  return text;
}

bool TextInput::seek(const RecordPosition& position) {
  lines_passed_ = position.line;
  return bytes_.seek(position.offset);
}

std::string TextInput::place(uint64_t line) const { return fmt::format("{}:{}", name_, line); }

}  // namespace shoal
