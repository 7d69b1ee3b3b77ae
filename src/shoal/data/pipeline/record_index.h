// Where each passage of a source is, so that an epoch can take them in any order.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "shoal/data/pipeline/corpus.h"
#include "shoal/data/pipeline/fed_record.h"
#include "shoal/data/pipeline/spill_file.h"

namespace shoal {

// On disk, so memory does not grow with the data. Records that cannot be read in place, as in a compressed or
// Parquet file, are copied; the order is the same either way.
class RecordIndex {
 public:
  explicit RecordIndex(const SourcePass& pass);

  // Every readable record, in file order.
  void add(const FedRecord& fed, bool is_readable_in_place);

 private:
  friend class DrawnRecords;

  static constexpr size_t kMostOpenFiles = 16;

  struct Entry {
    uint64_t file;
    uint64_t row;
    uint64_t offset;  // in the file, or among the copies
    uint64_t line;
  };

  SpillFile entries_;
  SpillFile copies_;
  std::vector<bool> is_copied_;  // of each file
  bool copies_all_;
};

// One epoch of an index's passages, in a seeded order.
class DrawnRecords {
 public:
  // `from` is a default position, or the address of a record of the same epoch.
  DrawnRecords(const SourcePass& pass, std::shared_ptr<const RecordIndex> index, uint64_t epoch,
               const RecordPosition& from);

  // Sets the record, its file and its row.
  std::optional<FedRecord> next();

 private:
  struct OpenFile {
    uint64_t file = 0;
    std::unique_ptr<RecordReader> reader;
  };

  Record read_copy();
  Record read_in_place();

  SourcePass pass_;
  std::shared_ptr<const RecordIndex> index_;
  uint64_t seed_;
  RecordPosition position_;
  RecordIndex::Entry entry_{};  // of the next record, once its passage is begun
  std::array<OpenFile, RecordIndex::kMostOpenFiles> open_files_;
};

// Whether the chunk with this many before it in its file is the first of a passage.
bool opens_passage(const SourcePass& pass, uint64_t chunk);

}  // namespace shoal
