#include <utf8proc.h>

#include "shoal/base/json.h"
#include "shoal/data/readers/row_source.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal {
namespace {

constexpr size_t kTextChunkBytes = size_t{64} << 10;
// Enough to see the character after a cut, and the one after that.
constexpr size_t kCutLookAhead = 8;

enum class CutClass : uint8_t { letter, sentence_mark, other_visible, unknown };

bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

CutClass class_at(std::string_view text, size_t at) {
  const int32_t code = bpe::first_character(text.substr(at)).code;
  if (code < 0) return CutClass::unknown;
  if (std::u32string_view(U",.，。、").find(code) != std::u32string_view::npos)
    return CutClass::sentence_mark;
  const char category = utf8proc_category_string(code)[0];
  if (category == 'L') return CutClass::letter;
  return category == 'Z' || category == 'C' ? CutClass::unknown : CutClass::other_visible;
}

CutClass class_before(std::string_view text, size_t at) {
  size_t start = at - 1;
  while (at - start < 4 && continues_character(text[start])) --start;
  return class_at(text, start);
}

// Byte-level BPE never merges across the pieces that its pattern splits off. At each of these cuts, GPT-2's
// pattern and its descendants end one piece and start another whatever stands further away.
bool cuts_after_lone_newline(std::string_view text, size_t at) {
  if (text[at - 1] != '\n' && text[at - 1] != '\r') return false;
  const size_t line_end = text.substr(at - 2, 2) == "\r\n" ? at - 2 : at - 1;
  return class_at(text, at) == CutClass::letter && class_before(text, line_end) != CutClass::unknown;
}

bool cuts_before_lone_space(std::string_view text, size_t at) {
  return text[at] == ' ' && class_before(text, at) != CutClass::unknown &&
         class_at(text, at + 1) != CutClass::unknown;
}

// For scripts written without spaces.
bool cuts_before_sentence_mark(std::string_view text, size_t at) {
  return class_at(text, at) == CutClass::sentence_mark && class_before(text, at) == CutClass::letter;
}

bool cuts_between_characters(std::string_view text, size_t at) {
  return !continues_character(text[at]) && text[at - 1] != '\r';
}

size_t find_chunk_cut(std::string_view text) {
  for (const auto cuts : {cuts_after_lone_newline, cuts_before_lone_space, cuts_before_sentence_mark,
                          cuts_between_characters}) {
    for (size_t at = kTextChunkBytes; at > kTextChunkBytes / 2; --at) {
      if (cuts(text, at)) return at;
    }
  }
  return kTextChunkBytes;
}

class TextChunks final : public TextRowSource {
 public:
  using TextRowSource::TextRowSource;

  std::optional<Record> next() override {
    const std::string_view window = input_.peek(kTextChunkBytes + kCutLookAhead);
    if (window.empty()) return std::nullopt;
    const bool last = window.size() < kTextChunkBytes + kCutLookAhead;
    const std::string_view raw = last ? window : window.substr(0, find_chunk_cut(window));
    Record record{.columns = std::make_shared<Json>(Json::object()),
                  .place = input_.place(input_.line()),
                  .plain_text = true,
                  .first = input_.at_start(),
                  .last = last};
    try {
      input_.check(raw, input_.line());
    } catch (const BadRow& error) {
      // Skipping would cut a hole in the document.
      throw InputError(error.what());
    }
    (*record.columns)["text"] = input_.decode(raw);
    input_.consume(raw);
    return record;
  }
};

}  // namespace

std::unique_ptr<RowSource> open_text_chunks(TextInput input) {
  return std::make_unique<TextChunks>(std::move(input));
}

}  // namespace shoal
