#include "shoal/data/readers/encoding.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "shoal/base/error.h"

namespace shoal {
namespace {

constexpr size_t kEncodingWindowBytes = size_t{64} << 10;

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

class ConvertedBytes final : public ByteSource {
 public:
  ConvertedBytes(ByteInput input, const TextEncoding& encoding, std::string name)
      : input_(std::move(input)), encoding_(encoding), decoder_(encoding.name), name_(std::move(name)) {}

  size_t read(char* out, size_t capacity) override {
    while (given_ == text_.size() && !ended_) convert_more();
    const size_t count = text_.copy(out, capacity, given_);
    given_ += count;
    return count;
  }

 private:
  void convert_more() {
    text_.clear();
    given_ = 0;
    const std::string_view window = input_.peek(kEncodingWindowBytes);
    std::string_view rest = window;
    const TextDecoder::Stop stop = decoder_.decode(rest, text_);
    ended_ = window.empty();
    if (ended_) decoder_.finish(text_);
    if (stop == TextDecoder::Stop::cut_short && rest.size() == window.size()) {
      fail_input("{}: the {} text ends inside a character; the file was probably cut short", name_,
                 encoding_.name);
    }
    if (stop == TextDecoder::Stop::invalid) {
      text_ += '\xff';
      rest.remove_prefix(std::min(encoding_.unit_bytes, rest.size()));
    }
    input_.consume(window.size() - rest.size());
  }

  ByteInput input_;
  TextEncoding encoding_;
  TextDecoder decoder_;
  std::string name_;
  std::string text_;
  size_t given_ = 0;
  bool ended_ = false;
};

}  // namespace

size_t find_invalid_utf8(std::string_view bytes) {
  for (size_t at = skip_ascii(bytes, 0); at < bytes.size(); at = skip_ascii(bytes, at)) {
    const size_t length = utf8_sequence_length(bytes.substr(at));
    if (length == 0) return at;
    at += length;
  }
  return std::string_view::npos;
}

bool is_utf8_file(const Path& path) {
  ByteInput input = decompressed(open_stored_bytes(path), data_file_name(path));
  while (true) {
    const std::string_view window = input.peek(kEncodingWindowBytes);
    // A character that the window's end cuts is at the start of the next.
    const size_t valid =
        std::min({window.size(), find_invalid_utf8(window), window.find('\0'), window.find("\x1b$")});
    if (valid == 0) return window.empty();
    input.consume(valid);
  }
}

bool is_single_byte(const std::string& encoding) {
  TextDecoder decoder(encoding);
  for (int code = 0; code < 256; ++code) {
    const std::string byte(1, static_cast<char>(code));
    std::string_view rest = byte;
    std::string text;
    const TextDecoder::Stop stop = decoder.decode(rest, text);
    decoder.finish(text);
    if (stop == TextDecoder::Stop::cut_short || (code < 0x80 && text != byte)) return false;
  }
  return true;
}

ByteInput converted_to_utf8(ByteInput input, const TextEncoding& encoding, const std::string& name) {
  return ByteInput(std::make_unique<ConvertedBytes>(std::move(input), encoding, name));
}

}  // namespace shoal
