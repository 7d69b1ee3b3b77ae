#include "shoal/data/readers/text_input.h"

#include "shoal/data/readers/data_files.h"
#include "shoal/data/readers/encoding.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal {

size_t first_line_length(std::string_view text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  return std::min(line.find('\r'), line.size());
}

TextInput::TextInput(ByteInput bytes, const Path& path, const std::string& encoding, Reporter& reporter)
    : bytes_(std::move(bytes)), name_(data_file_name(path)), reporter_(&reporter) {
  if (const std::optional<TextEncoding> marked = marked_encoding(peek(4))) {
    encoding_ = marked->name;
    named_by_ = NamedBy::mark;
    if (marked->unit_bytes > 1) bytes_ = converted_to_utf8(std::move(bytes_), *marked, name_);
  } else if (!encoding.empty() && !(can_reread({path}) && is_utf8_file(path))) {
    encoding_ = encoding;
    named_by_ = NamedBy::flag;
    if (is_single_byte(encoding)) {
      single_byte_.emplace(encoding);
    } else {
      bytes_ = converted_to_utf8(std::move(bytes_), {encoding}, name_);
    }
  }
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

size_t TextInput::decodable_prefix(std::string_view raw) {
  if (!single_byte_) return bpe::valid_prefix(raw);
  std::string text;
  for (size_t at = 0; at < raw.size(); at += kLongRowBytes, text.clear()) {
    std::string_view rest = raw.substr(at, kLongRowBytes);
    const TextDecoder::Stop stop = single_byte_->decode(rest, text);
    single_byte_->finish(text);
    if (stop != TextDecoder::Stop::done) return rest.data() - raw.data();
  }
  return raw.size();
}

void TextInput::check(std::string_view raw, uint64_t line) {
  const size_t invalid = decodable_prefix(raw);
  if (invalid == raw.size()) return;
  const std::string fault = fmt::format("{}: the text is not valid {}",
                                        place(line + count_line_ends(raw.substr(0, invalid))), encoding_);
  if (named_by_ == NamedBy::mark) throw BadRow(fault);
  if (named_by_ == NamedBy::flag) throw BadRow(fault + "; check --encoding");
  fail_input(
      "{} (byte 0x{:02x}); name the file's encoding, as in --encoding windows-1252, or save it as UTF-8. If "
      "it is UTF-8 but for a few bytes, --encoding utf-8 --skip-bad-rows leaves their rows out",
      fault, static_cast<uint8_t>(raw[invalid]));
}

std::string TextInput::decode(std::string_view raw) {
  std::string text;
  if (single_byte_) {
    single_byte_->decode(raw, text);
    single_byte_->finish(text);
  } else {
    text = raw;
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
