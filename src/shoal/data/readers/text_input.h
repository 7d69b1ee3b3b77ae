// The text of one data file, with its line count and encoding.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "shoal/base/text_file.h"
#include "shoal/data/readers/byte_input.h"
#include "shoal/data/readers/record_reader.h"

namespace shoal {

// The offset of the first CR or LF, or the size.
size_t first_line_length(std::string_view text);

// In UTF-8 and the single-byte encodings, rows are found in the stored bytes and decoded one at a time, so
// any row can be jumped to. Other encodings are converted as they are read, and offsets count the UTF-8.
class TextInput {
 public:
  // How much of a file its format is judged by.
  static constexpr size_t kHeadBytes = size_t{256} << 10;

  // Of a longer row, the values that nothing wants are passed over.
  static constexpr size_t kLongRowBytes = size_t{256} << 10;

  // `bytes` are those of `path`, decompressed. `encoding` is what --encoding says, if anything.
  TextInput(ByteInput bytes, const Path& path, const std::string& encoding, Reporter& reporter);

  std::string_view peek(size_t count) { return bytes_.peek(count); }
  // Takes the start of what peek returned.
  void consume(std::string_view raw);
  // Up to, not including, the line's end.
  void skip_rest_of_line();
  // Gives back the memory that a long row took. What peek returned is then no longer valid.
  void shrink() { bytes_.shrink(); }

  // Calls `scan(window, at_end)` with ever more of the coming text until it returns true. Returns false if it
  // still has not after kMaxRowBytes.
  template <class Scan>
  bool scan_row(const Scan& scan) {
    for (size_t size = size_t{4} << 10;;
         size = std::min(size < kLongRowBytes ? size * 4 : size + (size / 2), kMaxRowBytes)) {
      const std::string_view window = peek(size);
      if (scan(window, window.size() < size)) return true;
      if (size == kMaxRowBytes) return false;
    }
  }

  // Throws unless `raw`, which starts in `line`, can be decoded: BadRow if a mark or the flag has named the
  // encoding, and else InputError, since skipping could lose every row with an accent.
  void check(std::string_view raw, uint64_t line);
  // Checked bytes, as UTF-8 with LF line ends.
  std::string decode(std::string_view raw);

  bool at_start() const { return bytes_.offset() == start_; }
  RecordPosition position() const { return {0, bytes_.offset(), lines_passed_}; }
  bool seek(const RecordPosition& position);
  bool can_jump() const { return bytes_.can_jump(); }

  const std::string& name() const { return name_; }
  // Of the next byte, from 1.
  uint64_t line() const { return lines_passed_ + 1; }
  std::string place(uint64_t line) const;
  Reporter& reporter() const { return *reporter_; }

 private:
  enum class NamedBy : uint8_t { nothing, mark, flag };

  size_t decodable_prefix(std::string_view raw);

  ByteInput bytes_;
  std::string name_;
  Reporter* reporter_;
  uint64_t start_ = 0;
  uint64_t lines_passed_ = 0;
  std::string encoding_ = "UTF-8";
  NamedBy named_by_ = NamedBy::nothing;
  std::optional<TextDecoder> single_byte_;
};

}  // namespace shoal
