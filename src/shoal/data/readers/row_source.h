// What RecordReader needs from each format.
#pragma once

#include <memory>
#include <optional>

#include "shoal/data/readers/columns.h"
#include "shoal/data/readers/json_values.h"
#include "shoal/data/readers/record_reader.h"
#include "shoal/data/readers/text_input.h"

namespace shoal {

// The records of one file, under the file's own column names. A position's `file` means nothing here.
class RowSource {
 public:
  virtual ~RowSource() = default;
  virtual std::optional<Record> next() = 0;
  virtual RecordPosition position() const = 0;
  // False if the position cannot be reached from here; the source is then of no further use.
  virtual bool seek(const RecordPosition& position) = 0;
  virtual bool can_jump() const { return false; }
};

class TextRowSource : public RowSource {
 public:
  explicit TextRowSource(TextInput input) : input_(std::move(input)) {}
  RecordPosition position() const final { return input_.position(); }
  bool seek(const RecordPosition& position) override { return input_.seek(position); }
  bool can_jump() const final { return input_.can_jump(); }

 protected:
  TextInput input_;
};

// Picks the format from the file's name and first bytes. `columns` and `reporter` must outlive the source.
std::unique_ptr<RowSource> open_rows(const Path& path, const ColumnMap& columns, const std::string& encoding,
                                     Reporter& reporter);

std::unique_ptr<RowSource> open_json_rows(TextInput input, const ColumnMap& columns);
// `usual_separator` is the one that the file's name suggests.
std::unique_ptr<RowSource> open_csv_rows(TextInput input, const ColumnMap& columns, char usual_separator);
std::unique_ptr<RowSource> open_text_chunks(TextInput input);
std::unique_ptr<RowSource> open_parquet_rows(const Path& path, const ColumnMap& columns);

// "the row is longer than 32 MB"
std::string row_too_long();

}  // namespace shoal
