// Turning the bytes of a text file into UTF-8 with LF line ends.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "shoal/base/files.h"

namespace shoal {

constexpr std::string_view kUtf8ByteOrderMark = "\xef\xbb\xbf";

struct TextEncoding {
  std::string name = "UTF-8";
  size_t unit_bytes = 1;
};

// The encoding that a byte-order mark at the start of `head` names.
std::optional<TextEncoding> marked_encoding(std::string_view head);

// iconv, from one encoding to UTF-8. A byte-order mark is converted like any character.
class TextDecoder {
 public:
  enum class Stop : uint8_t { done, invalid, cut_short };

  // Throws InputError, blaming --encoding, if there is no encoding of that name.
  explicit TextDecoder(const std::string& encoding);

  // Moves as much as can be converted from the front of `bytes` to the end of `text`.
  Stop decode(std::string_view& bytes, std::string& text);
  // Adds a last letter that was held back in case an accent followed, and starts afresh.
  void finish(std::string& text);

 private:
  std::unique_ptr<void, int (*)(void*)> converter_;
};

// LF, CRLF and a lone CR each end a line.
uint64_t count_line_ends(std::string_view text);
void unify_line_ends(std::string& text);

// A small file in UTF-8, or in what its byte-order mark says, as UTF-8 with LF line ends and no mark. Throws
// InputError, naming the line, for any other bytes.
std::string read_text_file(const Path& path);

}  // namespace shoal
