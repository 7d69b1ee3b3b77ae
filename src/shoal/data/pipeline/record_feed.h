// A source's records, round after round.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shoal/data/pipeline/corpus.h"
#include "shoal/data/pipeline/provided_records.h"
#include "shoal/data/readers/record_reader.h"

namespace shoal {

// How much of a stream is kept in memory so that training can go round it again.
constexpr size_t kMaxKeptStreamBytes = 64'000'000;

// Where a record is found again within its epoch. The default is the epoch's start.
struct RecordMark {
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
};

class RecordFeed {
 public:
  // Starts in file order.
  explicit RecordFeed(const SourcePass& pass);

  // Goes to a place in a training epoch, whose files come in a seeded order unless shuffling is off.
  // A stream is read forward to the place.
  void start(uint64_t epoch, const RecordMark& from);

  std::optional<FedRecord> next();

  // Whether this is a stream too large to go round again.
  bool overflowed() const { return overflowed_; }

 private:
  void open(std::vector<uint64_t> order);
  bool is_read_once() const;
  std::optional<FedRecord> read();
  void keep(const FedRecord& fed);

  SourcePass pass_;
  std::vector<uint64_t> order_;
  std::unique_ptr<RecordReader> reader_;
  std::unique_ptr<ProvidedRecords> provided_;  // in its place
  uint64_t file_ = 0;                          // index in order_
  uint64_t row_ = 0;

  std::vector<FedRecord> kept_;
  size_t kept_bytes_ = 0;
  bool overflowed_ = false;
  bool replaying_ = false;
};

}  // namespace shoal
