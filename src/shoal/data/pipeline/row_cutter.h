// A source's tokens as examples: whole documents, evaluation windows or packed rows.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "shoal/data/counts.h"
#include "shoal/data/example.h"
#include "shoal/data/pipeline/piece_reader.h"

namespace shoal {

// A point between two training examples of an epoch. The default is its start.
struct RowMark {
  RecordMark record;
  uint64_t token = 0;  // how many of the record's are used up
  int32_t lead = -1;   // the next packed row's first input; -1 for the EOS that opens a stream
};

class RowCutter {
 public:
  explicit RowCutter(const SourcePass& pass);

  // Goes to a point in a training epoch. Without this call the pass is in file order.
  void start(uint64_t epoch, const RowMark& from);

  // Each has at least one target. Nothing at the end of the epoch.
  std::optional<Example> next();

  // After the last example returned.
  RowMark mark() const;

  DataCounts counts() const;
  PieceReader& pieces() { return pieces_; }

  // Explains why an epoch had no example.
  [[noreturn]] void fail_empty() const;

 private:
  struct Token {
    int32_t id;
    int32_t label;
    bool opens_segment;  // when it is an input
  };

  bool load_piece();
  std::optional<Example> advance_whole();
  std::optional<Example> advance_window();
  std::optional<Example> cut_window();
  std::optional<Example> flush();
  std::optional<Example> make_example(size_t inputs);

  SourcePass pass_;
  size_t seq_len_;
  size_t stride_;
  PieceReader pieces_;
  DataCounts counts_;

  MarkedPiece current_;
  size_t used_ = 0;          // of current_'s tokens
  size_t resume_token_ = 0;  // where the first piece after start() is taken up
  bool piece_open_ = false;

  // The tokens of the example being built: its first input, then each target.
  std::vector<Token> window_;
  size_t fresh_ = 0;  // of them, how many no example has had as a target
  bool window_packed_ = false;
  bool lost_end_ = false;
};

}  // namespace shoal
