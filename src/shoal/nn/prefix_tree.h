// Finding what examples have in common at their starts, so that it is computed once.
#pragma once

#include <array>
#include <set>
#include <span>

#include "shoal/data/example.h"

namespace shoal {

struct PrefixSharing {
  bool is_on = false;
  // Of the model and of any teacher: a longer sequence has other keys from its start.
  std::array<int64_t, 2> short_rope_lengths = {INT64_MAX, INT64_MAX};
};

// The length of the sequence whose last input that is.
inline int32_t sequence_length(const Example& example, size_t last) {
  return example.positions[last] + (example.targets[last] == kNoTarget ? 1 : 2);
}

// Gives each token of some examples a row. A segment takes the rows of the earlier one that it has the
// longest start in common with, targets included, and new rows for the rest.
class PrefixTree {
 public:
  explicit PrefixTree(const PrefixSharing& sharing) : sharing_(sharing) {}

  // The examples' tokens must last as long as this.
  void add(const Example& example);
  void add(std::span<const Example> examples);

  int64_t size() const { return size_; }
  // Of the examples' tokens, end to end.
  const std::vector<int64_t>& rows() const { return rows_; }

 private:
  struct Segment {
    int64_t rope;  // how many of the short lengths it is past
    std::span<const int32_t> inputs, targets, positions;
    int64_t first_token;

    size_t common_with(const Segment& other) const;
    bool operator<(const Segment& other) const;
  };

  void add(const Segment& segment);

  PrefixSharing sharing_;
  std::set<Segment> segments_;
  std::vector<int64_t> rows_;
  int64_t size_ = 0;
};

}  // namespace shoal
