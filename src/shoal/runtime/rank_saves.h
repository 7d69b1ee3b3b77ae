// A checkpoint that several ranks hold. Each writes its own files, or if it cannot see the leader's folder,
// sends the leader one tensor, or a few small ones, at a time.
#pragma once

#include <future>

#include "shoal/checkpoints/checkpoint_store.h"
#include "shoal/runtime/rank_job.h"

namespace shoal {

// The leader's end, for followers that have been told to save.
OtherParts parts_from_followers(std::shared_ptr<Links> links, std::vector<int> followers, FileSystem& files);

// A follower's end.
class PartSaver {
 public:
  PartSaver(std::shared_ptr<Links> links, const RankResources& resources)
      : links_(std::move(links)), resources_(resources) {}

  // Waits for the save before. Returns when `state` is no longer needed.
  void save(const NamedPieces& state, bool may_copy);

 private:
  void write(const NamedPieces& state) const;

  std::shared_ptr<Links> links_;
  const RankResources& resources_;
  std::future<void> saving_;
};

}  // namespace shoal
