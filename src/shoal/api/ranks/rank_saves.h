// A checkpoint that several ranks hold. Each writes its own files, or if it cannot see the leader's folder,
// sends the leader one tensor at a time.
#pragma once

#include <future>

#include "shoal/api/ranks/rank_job.h"
#include "shoal/train/checkpoint_store.h"

namespace shoal {

// The leader's end, for followers that have been told to save.
OtherParts parts_from_followers(std::shared_ptr<Links> links, std::vector<int> followers, FileSystem& files);

// A follower's end.
class PartSaver {
 public:
  PartSaver(std::shared_ptr<Links> links, const RankMeans& means) : links_(std::move(links)), means_(means) {}

  // Waits for the save before. Returns when `state` is no longer needed.
  void save(const NamedPieces& state, bool may_copy);

 private:
  void write(const NamedPieces& state) const;

  std::shared_ptr<Links> links_;
  const RankMeans& means_;
  std::future<void> saving_;
};

}  // namespace shoal
