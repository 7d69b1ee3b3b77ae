// Data files of any supported format, encoding and compression as one stream of records.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/base/error.h"
#include "shoal/base/files.h"
#include "shoal/base/json_fwd.h"
#include "shoal/base/reporter.h"
#include "shoal/data/readers/columns.h"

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

// Passes each message on once, since every epoch meets the same oddities in the files.
class OnceReporter : public Reporter {
 public:
  explicit OnceReporter(Reporter* target) : target_(target) {}

  void info(std::string_view message) override {
    const std::scoped_lock lock(mutex_);
    if (target_ != nullptr && said_.emplace(message).second) target_->info(message);
  }
  void warn(std::string_view message) override {
    const std::scoped_lock lock(mutex_);
    if (target_ != nullptr && said_.emplace(message).second) target_->warn(message);
  }
  void progress(const Progress& progress) override {
    const std::scoped_lock lock(mutex_);
    if (target_ != nullptr) target_->progress(progress);
  }

  // Once this returns, the target is never called again.
  void disconnect() {
    const std::scoped_lock lock(mutex_);
    target_ = nullptr;
  }

 private:
  std::mutex mutex_;
  Reporter* target_;
  std::set<std::string, std::less<>> said_;
};

class RowSource;

// Holds one file open at a time, and memory for about one row. Not thread-safe.
class RecordReader {
 public:
  // Opens nothing yet. The reporter, which must outlive the reader, hears each warning once.
  RecordReader(std::vector<Path> files, const ReaderOptions& options, Reporter& reporter);
  ~RecordReader();

  // Nothing after the last file's last record. Throws BadRow, or InputError for a fault of the whole file.
  std::optional<Record> next();

  // Just after the last record returned or refused.
  RecordPosition position() const { return position_; }

  // Immediate in an uncompressed file of UTF-8 or a single-byte encoding, and to the row group in Parquet.
  // Other files are read forward to the position, from their start if it lies behind, so visit addresses in
  // ascending order. In a pipe, going back is an InputError.
  void seek(const RecordPosition& position) { position_ = position; }
  // Whether seek() is immediate in the file of the last record.
  bool can_jump() const;

 private:
  RecordPosition position_of_source() const;
  std::optional<Record> read_record();
  void move_source_to(const RecordPosition& position);

  std::vector<Path> files_;
  ColumnMap columns_;
  std::string encoding_;
  OnceReporter reporter_;
  std::vector<bool> opened_;
  RecordPosition position_;
  std::unique_ptr<RowSource> source_;
  uint64_t source_file_ = 0;
  RecordPosition first_row_;
};

}  // namespace shoal
