#include "shoal/data/pipeline/shard_walk.h"

#include "shoal/data/pipeline/shard_order.h"
#include "shoal/data/readers/hub_data.h"

namespace shoal {

ShardWalk::ShardWalk(const SourcePass& pass, uint64_t epoch)
    : pass_(pass), epoch_(epoch), order_(shard_order(pass.source().file_count(), pass.options(), epoch)) {}

SourcePass ShardWalk::open(uint64_t place) {
  current_.reset();  // the last shard's index and copies leave the disk first
  place_ = place;
  Path path;
  try {
    path = pass_.source().shards->fetch(file(), *pass_.reporter, pass_.stop);
  } catch (const DownloadStopped&) {
    throw PassStopped();
  }
  current_ = std::make_unique<Corpus>(*pass_.corpus);
  current_->sources[pass_.index] = {.name = pass_.source().name, .files = {path}};
  current_->watch = std::make_shared<FileWatch>();
  current_->watch->add(path);
  return {current_.get(), pass_.index, pass_.reporter, pass_.stop};
}

}  // namespace shoal
