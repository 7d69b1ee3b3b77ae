// A record, with what the pipeline knows of its place in its source.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "shoal/data/pipeline/provided_records.h"
#include "shoal/data/readers/record_reader.h"

namespace shoal {

// Where a record is found again within its epoch. The default is the epoch's start.
struct RecordMark {
  // Of a source that is shuffled whole: as `offset` the passages drawn before it, and as `line` the records
  // before it in its own.
  RecordPosition address;
  uint64_t row = 0;  // readable records before it in its file, or in the whole of a stream
  std::shared_ptr<const Bookmark> bookmark = nullptr;
};

struct FedRecord {
  Record record;
  uint64_t file = 0;  // index in CorpusSource::files, whatever the epoch's order
  uint64_t row = 0;
  size_t bytes = 0;   // roughly, in memory
  std::string fault;  // why the row could not be read; nothing else is then set
  std::shared_ptr<const Bookmark> bookmark;
  // A passage is what shuffling keeps together: a row, or a few neighbouring chunks of plain text.
  bool opens_passage = true;
  bool ends_passage = true;
};

}  // namespace shoal
