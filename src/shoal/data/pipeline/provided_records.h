// A RowProvider's rows as records, and the way back to one of them.
#pragma once

#include <functional>

#include "shoal/data/readers/columns.h"
#include "shoal/data/row_provider.h"

namespace shoal {

// The start of a chunk that the provider can go back to.
struct Bookmark {
  uint64_t offset = 0;  // rows before it in its epoch
  uint64_t digest = 0;  // of the chunk
  std::string state;
};

// A record's address has the number of rows before it in its epoch.
class ProvidedRecords {
 public:
  ProvidedRecords(RowProvider& provider, std::string name, const ReaderOptions& options, Reporter& reporter);

  // Calls `check_stop` while it passes over rows. Until this is called, reading is from the first epoch's
  // start.
  void seek(uint64_t epoch, uint64_t offset, const Bookmark* near, const std::function<void()>& check_stop);

  // Throws BadRow as a RecordReader does.
  std::optional<Record> next();
  // At or before the last record; null if the provider has no states.
  const std::shared_ptr<const Bookmark>& bookmark() const { return bookmark_; }

 private:
  void start(uint64_t epoch, const Bookmark& from);
  bool has_row();

  RowProvider& provider_;
  std::string name_;
  ColumnMap columns_;
  Reporter& reporter_;
  bool is_started_ = false;
  bool has_ended_ = false;
  uint64_t offset_ = 0;
  std::vector<std::string> rows_;
  size_t taken_ = 0;  // of rows_
  std::shared_ptr<const Bookmark> bookmark_;
};

}  // namespace shoal
