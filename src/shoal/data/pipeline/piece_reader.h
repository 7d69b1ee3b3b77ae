// A source's records as tokens, in order, encoded on several threads.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shoal/data/pipeline/corpus.h"
#include "shoal/data/pipeline/record_feed.h"

namespace shoal {

struct MarkedPiece {
  Piece piece;
  RecordMark mark;
};

class PieceReader {
 public:
  explicit PieceReader(const SourcePass& pass);

  // As RecordFeed::start.
  void start(uint64_t epoch, const RecordMark& from);

  void set_threads(int threads) { threads_ = threads; }
  // Rows are then checked for their shape only, and the pieces are empty.
  void skip_tokenising() { tokenises_ = false; }

  // Passes over held-out rows. Throws InputError for a bad row, or counts it under skip_bad_rows.
  std::optional<MarkedPiece> next();

  int64_t bad_rows() const { return bad_rows_; }
  const std::string& first_fault() const { return first_fault_; }
  bool overflowed() const { return feed_.overflowed(); }

 private:
  struct Slot {
    FedRecord fed;
    std::optional<Piece> piece;  // none if held out or at fault
  };

  void refill();
  void encode(Slot& slot) const;
  void refuse_or_skip(const FedRecord& fed);

  SourcePass pass_;
  RecordFeed feed_;
  int threads_;
  bool tokenises_ = true;
  std::vector<Slot> slots_;
  size_t next_slot_ = 0;
  bool any_good_row_ = false;
  int64_t bad_rows_ = 0;
  std::string first_fault_;
};

}  // namespace shoal
