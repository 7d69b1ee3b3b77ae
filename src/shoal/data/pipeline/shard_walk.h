// One epoch's way through a source whose files are fetched as training comes to them.
#pragma once

#include <memory>
#include <vector>

#include "shoal/data/pipeline/corpus.h"

namespace shoal {

class ShardWalk {
 public:
  // Fetches nothing yet.
  ShardWalk(const SourcePass& pass, uint64_t epoch);

  // Fetches the shard that has so many before it in the epoch, and gives a pass in which that file is the
  // whole source. The pass is good until the next call.
  SourcePass open(uint64_t place);

  uint64_t place() const { return place_; }
  bool is_at_last() const { return place_ + 1 == order_.size(); }
  // The open shard's index among the source's.
  uint64_t file() const { return order_[place_]; }
  // An epoch for that pass. Each shard has its own, so that those of one length are not shuffled alike.
  uint64_t own_epoch() const { return epoch_ * order_.size() + place_; }

 private:
  SourcePass pass_;
  uint64_t epoch_;
  std::vector<size_t> order_;
  uint64_t place_ = 0;
  std::unique_ptr<Corpus> current_;
};

}  // namespace shoal
