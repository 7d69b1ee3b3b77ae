// The text of one data file, with its line count and encoding.
#pragma once

#include <string>
#include <string_view>

#include "shoal/data/readers/byte_input.h"
#include "shoal/data/readers/record_reader.h"

namespace shoal {

// LF, CRLF and a lone CR each end a line.
uint64_t count_line_ends(std::string_view text);

// The offset of the first CR or LF, or the size.
size_t first_line_length(std::string_view text);

// Rows are found in the raw bytes, which ASCII is a subset of, and decoded one at a time. So what a row reads
// as never depends on where reading began.
class TextInput {
 public:
  // How much of a file its format is judged by.
  static constexpr size_t kHeadBytes = size_t{256} << 10;

  TextInput(ByteInput bytes, std::string name, Reporter& reporter);

  std::string_view peek(size_t count) { return bytes_.peek(count); }
  // Takes the start of what peek returned.
  void consume(std::string_view raw);
  // Up to, not including, the line's end.
  void skip_rest_of_line();

  // Calls `scan(window, at_end)` with ever more of the coming text until it returns true. Returns false if it
  // still has not after kMaxRowBytes.
  template <class Scan>
  bool scan_row(const Scan& scan) {
    for (size_t size = size_t{16} << 10;; size = size * 4 < kMaxRowBytes ? size * 4 : kMaxRowBytes) {
      const std::string_view window = peek(size);
      if (scan(window, window.size() < size)) return true;
      if (size == kMaxRowBytes) return false;
    }
  }

  // As UTF-8 with LF line ends. Throws BadRow if the encoding is in doubt. `line` is where `raw` starts.
  std::string decode(std::string_view raw, uint64_t line) const;

  bool at_start() const { return bytes_.offset() == start_; }
  RecordPosition position() const { return {0, bytes_.offset(), lines_passed_}; }
  bool seek(const RecordPosition& position);

  const std::string& name() const { return name_; }
  // Of the next byte, from 1.
  uint64_t line() const { return lines_passed_ + 1; }
  std::string place(uint64_t line) const;
  Reporter& reporter() const { return *reporter_; }

 private:
  ByteInput bytes_;
  std::string name_;
  Reporter* reporter_;
  uint64_t start_ = 0;
  uint64_t lines_passed_ = 0;
  bool may_be_windows_1252_ = false;
};

}  // namespace shoal
