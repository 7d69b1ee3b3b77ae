#include "shoal/data/readers/encoding.h"

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal {
namespace {

constexpr size_t kEncodingWindowBytes = size_t{64} << 10;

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

bool is_utf8_file(const Path& path) {
  ByteInput input = decompressed(open_stored_bytes(path), data_file_name(path));
  while (true) {
    const std::string_view window = input.peek(kEncodingWindowBytes);
    // A character that the window's end cuts is at the start of the next.
    const size_t valid = std::min({bpe::valid_prefix(window), window.find('\0'), window.find("\x1b$")});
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
