// One source's examples in training order, epoch after epoch.
//
// An epoch is cut into blocks of examples, and each block is permuted. So a position is just a block's start
// and a count, and a resume tokenises one block, however far training has come. Later blocks fill as the
// current one empties: memory stays at one block, and no step waits for a whole one.
//
// Where the records are already drawn from all over the source, blocks part the examples of one passage.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "shoal/data/pipeline/row_cutter.h"

namespace shoal {

// How many examples training holds in memory to shuffle them. A block is full once its examples' loads add up
// to its capacity. Saved positions depend on both.
class BlockSize {
 public:
  static constexpr int64_t kUsualExamples = 10'000;

  static BlockSize of_examples(int64_t count) { return {count, false}; }
  // As many as usual, or fewer if they are long.
  static BlockSize of_tokens() { return {kUsualExamples * kLeastTokens, true}; }

  int64_t capacity() const { return capacity_; }
  int64_t load_of(int64_t tokens) const { return counts_tokens_ ? std::max(tokens, kLeastTokens) : 1; }

 private:
  static constexpr int64_t kLeastTokens = 400;

  BlockSize(int64_t capacity, bool counts_tokens) : capacity_(capacity), counts_tokens_(counts_tokens) {}

  int64_t capacity_;
  bool counts_tokens_;
};

struct SourcePosition {
  uint64_t epoch = 0;
  uint64_t block = 0;
  RowMark start;        // of the block
  uint64_t taken = 0;   // from the block
  uint64_t digest = 0;  // of the block's examples, to notice other data; 0 before the first is taken
  uint64_t drawn = 0;   // examples taken in all epochs
};

std::string positions_to_json(const std::vector<SourcePosition>& positions);
// Throws InputError if the text is not from positions_to_json().
std::vector<SourcePosition> positions_from_json(std::string_view text);

BlockSize block_size_of(const SourcePass& pass);

class Shuffler {
 public:
  // Reads nothing yet.
  Shuffler(const SourcePass& pass, SourcePosition from);

  // Nothing, once, at the end of each epoch; and always once exhausted().
  std::optional<Example> next();

  const SourcePosition& position() const { return position_; }

  // Of the rows read so far, ahead of next() too, up to the first end of an epoch.
  DataCounts counts() const { return first_epoch_ ? *first_epoch_ : cutter_.counts(); }

  // Whether a stream has ended that cannot be gone round again.
  bool exhausted() const { return exhausted_; }

 private:
  struct Block {
    SourcePosition position;
    std::vector<std::string> examples;  // compact
    int64_t load = 0;
    bool complete = false;
    bool ends_epoch = false;
  };

  void resume();
  Example take(Block& block, uint64_t index);
  void read_one();
  void open_next_block();
  void read_ahead();

  SourcePass pass_;
  BlockSize block_size_;
  RowCutter cutter_;
  SourcePosition position_;
  std::deque<Block> blocks_;
  std::optional<DataCounts> first_epoch_;
  int64_t held_ = 0;  // the load of the examples not yet taken
  bool exhausted_ = false;
};

}  // namespace shoal
