// Data files of any supported format, encoding and compression as one stream of records.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/base/error.h"
#include "shoal/base/files.h"
#include "shoal/base/json_fwd.h"
#include "shoal/base/reporter.h"

namespace shoal {

constexpr size_t kMaxRowBytes = 32'000'000;
// Also the most keys that any one JSON object in a row may have.
constexpr size_t kMaxColumns = 4096;

// A point between two records; the default is the start. Valid for any reader over the same files and
// options.
struct RecordPosition {
  uint64_t file = 0;    // index into the reader's files
  uint64_t offset = 0;  // bytes of decompressed text, or rows of a Parquet file
  uint64_t line = 0;    // lines before `offset`

  auto operator<=>(const RecordPosition&) const = default;
};

// A row, or a chunk of a plain-text file.
struct Record {
  // An object, never null, whose strings are valid UTF-8. Wanted columns appear under their standard names;
  // the others as the file spells them (with null for a value from Parquet or a very long row). CSV cells are
  // strings, except lists written as JSON in the columns that take lists. So is a JSON number such as 2.50:
  // see json_values.h.
  std::shared_ptr<Json> columns;
  std::string place;       // "train.jsonl:12", or "train.parquet, row 12"
  RecordPosition address;  // after seek(address), next() returns this record again

  // A plain-text file is one document. It arrives as consecutive records whose `text` is a chunk of up to
  // about 64 KB, cut where a byte-level BPE tokenizer gives the same ids for the pieces as for the whole.
  bool plain_text = false;
  bool first = true;  // starts its document; always true of a row
  bool last = true;   // ends its document; always true of a row
};

// One row cannot be read. The message starts with its place, and the reader has moved past it.
// After any other error the reader must not be used again. Plain text never throws this.
class BadRow : public InputError {
 public:
  using InputError::InputError;
};

// One pair of --columns: the file's `source` column is delivered as `target`.
struct ColumnRename {
  std::string target;
  std::string source;
};

// text, prompt, completion, messages and the other names that training understands.
std::vector<std::string> standard_columns();

// Parses "prompt=question,completion=answer". Throws InputError if a target is not one of `standard`.
std::vector<ColumnRename> parse_column_renames(std::string_view text,
                                               const std::vector<std::string>& standard = standard_columns());

struct ReaderOptions {
  // Matched ignoring case and surrounding space, as are the renames' sources.
  std::vector<std::string> wanted = standard_columns();
  std::vector<ColumnRename> renames;
  std::string encoding;  // of the files that have no byte-order mark and are not UTF-8
};

// Holds one file open at a time, and memory for about one row. Not thread-safe.
class RecordReader {
 public:
  // Opens nothing yet. The reporter, which must outlive the reader, hears each warning once.
  RecordReader(std::vector<Path> files, const ReaderOptions& options, Reporter& reporter);
  ~RecordReader();
  RecordReader(const RecordReader&) = delete;
  RecordReader& operator=(const RecordReader&) = delete;

  // Nothing after the last file's last record. Throws BadRow, or InputError for a fault of the whole file.
  std::optional<Record> next();

  // Just after the last record returned or refused.
  RecordPosition position() const;

  // Immediate in an uncompressed file of UTF-8 or a single-byte encoding, and to the row group in Parquet.
  // Other files are read forward to the position, from their start if it lies behind, so visit addresses in
  // ascending order. In a pipe, going back is an InputError.
  void seek(const RecordPosition& position);
  // Whether seek() is immediate in the file of the last record.
  bool can_jump() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal
