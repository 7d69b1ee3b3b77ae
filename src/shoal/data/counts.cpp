#include "shoal/data/counts.h"

namespace shoal {

DataCounts& DataCounts::operator+=(const DataCounts& other) {
  examples += other.examples;
  tokens += other.tokens;
  targets += other.targets;
  truncated += other.truncated;
  dropped += other.dropped;
  bad_rows += other.bad_rows;
  return *this;
}

}  // namespace shoal
