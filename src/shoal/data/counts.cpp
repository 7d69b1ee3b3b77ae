#include "shoal/data/counts.h"

#include <algorithm>

namespace shoal {

DataCounts& DataCounts::operator+=(const DataCounts& other) {
  examples += other.examples;
  tokens += other.tokens;
  targets += other.targets;
  truncated += other.truncated;
  dropped += other.dropped;
  bad_rows += other.bad_rows;
  labelled_bad += other.labelled_bad;
  longest = std::max(longest, other.longest);
  return *this;
}

void DataScan::make_room_for(const DataScan& validation) {
  seq_len = std::max(seq_len, validation.seq_len);
  has_windows = has_windows || validation.has_windows;
}

}  // namespace shoal
