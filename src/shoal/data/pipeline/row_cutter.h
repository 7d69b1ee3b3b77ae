// A source's tokens as examples: whole documents, windows of long ones, or packed rows.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "shoal/data/counts.h"
#include "shoal/data/example.h"
#include "shoal/data/pipeline/piece_reader.h"

namespace shoal {

struct RowToken {
  int32_t id;
  int32_t label;
  bool opens_segment;  // when it is an input
};

// A point between two training examples of an epoch. The default is its start.
struct RowMark {
  RecordMark record;
  uint64_t token = 0;                // how many of the record's are used up
  int32_t lead = -1;                 // the next packed row's first input; -1 for the EOS that opens a stream
  std::vector<RowToken> unfinished;  // the whole of a packed row that waits while other rows go by
};

// What a pass has learnt of the lengths that its rows need.
struct RowLengths {
  int64_t longest = 0;   // before truncation, of the rows that are one example each, held out or not
  int64_t too_long = 0;  // rows that were dropped since their targets all lie beyond the limit
  bool has_windows = false;
};

class RowCutter {
 public:
  explicit RowCutter(const SourcePass& pass);

  // Goes to a point in a training epoch. Without this call the pass is in file order.
  void start(uint64_t epoch, const RowMark& from);

  // Each but a prompt has at least one target, and so has each side of a pair. Nothing at the end of the
  // epoch.
  std::optional<Example> next();

  // After the last example returned.
  RowMark mark() const;
  const RecordPosition& address() const { return current_.mark.address; }

  DataCounts counts() const;
  const RowLengths& lengths() const { return lengths_; }
  PieceReader& pieces() { return pieces_; }

  // Explains why an epoch had no example.
  [[noreturn]] void fail_empty() const;

 private:
  // The tokens of an example being built: its first input, then each target.
  struct Window {
    std::vector<RowToken> tokens;
    size_t fresh = 0;  // of them, how many no example has had as a target
  };

  bool load_piece();
  void note_length(const Piece& piece);
  std::optional<Example> advance_whole();
  std::optional<Example> advance_pair();
  std::optional<Example> advance_prompts();
  std::optional<Example> advance_windows();
  std::optional<Example> advance_packed();
  std::optional<Example> cut(Window& window);
  std::optional<Example> flush(Window& window);
  void count(const Example& example);
  std::optional<Example> make_example(const std::vector<RowToken>& tokens, size_t inputs);

  SourcePass pass_;
  size_t row_limit_;
  size_t window_len_;
  size_t stride_;
  PieceReader pieces_;
  DataCounts counts_;
  RowLengths lengths_;
  bool is_drawn_ = false;  // passages do not come in file order

  MarkedPiece current_;
  size_t earlier_ = 0;       // tokens in the record's pieces before current_
  size_t used_ = 0;          // of current_'s tokens
  size_t resume_token_ = 0;  // where the first record after start() is taken up
  bool piece_open_ = false;

  Window packed_;
  Window document_;
  bool is_truncated_ = false;
};

// Of a row that is one example. A text of many pieces is taken to fill a window. Of a pair or of prompts, the
// longest.
int64_t length_of(const SourcePass& pass, const Piece& piece);

// Adds what the cutter gave to a batch: a pair as its two sides, with all the target bytes on the chosen one.
void add_to_batch(Example example, RowShape shape, std::vector<Example>& batch);

// Throws InputError, with the length that would do, if over half of a source's `rows` are too long to train
// on.
void refuse_if_mostly_too_long(const SourcePass& pass, const RowLengths& lengths, int64_t rows);

}  // namespace shoal
