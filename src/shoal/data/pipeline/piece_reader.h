// A source's records as tokens, in order, encoded on several threads.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "shoal/data/pipeline/corpus.h"
#include "shoal/data/pipeline/record_feed.h"

namespace shoal {

struct MarkedPiece {
  Piece piece;
  RecordMark mark;
  uint64_t file = 0;  // as the FedRecord's
  size_t bytes = 0;
  // Only a very long `text` row comes in several pieces.
  bool opens_record = true;
  bool ends_record = true;
  bool opens_passage = true;
  bool ends_passage = true;
  bool is_held_out = false;
};

class PieceReader {
 public:
  explicit PieceReader(const SourcePass& pass);

  // As RecordFeed::start.
  void start(uint64_t epoch, const RecordMark& from);

  void set_threads(int threads) { threads_ = threads; }
  // Other rows are then checked for their shape only, and their pieces have no tokens. `wants` is asked about
  // rows of PieceLayout::whole, on many threads at once but only during next().
  void tokenise_only(std::function<bool(const FedRecord&)> wants) { wants_ = std::move(wants); }

  // Throws InputError for a bad row, or counts it under skip_bad_rows.
  std::optional<MarkedPiece> next();

  int64_t bad_rows() const { return bad_rows_; }
  int64_t labelled_bad() const { return labelled_bad_; }
  const std::string& first_fault() const { return first_fault_; }
  RecordFeed& feed() { return feed_; }

 private:
  struct Slot {
    FedRecord fed;
    std::optional<Piece> piece;  // none if at fault or labelled bad
    RowReading reading;
    bool is_ambiguous = false;
    std::optional<std::string_view> long_row;  // a text that is encoded in parts
    size_t encoded_bytes = 0;                  // of it
  };

  void refill();
  void encode(Slot& slot) const;
  Row read_row(FedRecord& fed) const;
  std::optional<Piece> encode_row(Slot& slot) const;
  Piece encode_next_part(Slot& slot) const;
  bool ends_pass(const Slot& slot) const;
  void refuse_or_skip(const Slot& slot);

  SourcePass pass_;
  RecordFeed feed_;
  int threads_;
  std::function<bool(const FedRecord&)> wants_;
  std::vector<Slot> slots_;
  size_t next_slot_ = 0;
  bool any_good_row_ = false;
  int64_t bad_rows_ = 0;
  int64_t labelled_bad_ = 0;
  std::string first_fault_;
};

}  // namespace shoal
