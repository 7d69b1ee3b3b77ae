// Saving checkpoints in the background, and deleting the ones that are no longer wanted.
#pragma once

#include <functional>
#include <future>
#include <map>
#include <set>

#include "shoal/base/memory.h"
#include "shoal/checkpoints/checkpoint.h"
#include "shoal/checkpoints/checkpoint_index.h"

namespace shoal {

// Besides these, the checkpoint with the best Standing is always kept.
struct Retention {
  int64_t keep_last = 2;   // at least one is kept whatever this says
  int64_t keep_every = 0;  // of the older ones, those this many steps apart; 0 for none
};

// Which of `steps` (rising) the policy keeps.
std::set<int64_t> retained_steps(const std::vector<int64_t>& steps, const Retention& retention);

// A copy in memory of its own, if `spare_bytes` leaves room for that and for the next step.
std::optional<NamedPieces> copy_if_room(NamedPieces pieces, uint64_t spare_bytes);

// Has the other ranks' parts of a checkpoint written into a folder, calls `write_own` meanwhile, and returns
// their shares of the index. It may be called on another thread.
using OtherParts =
    std::function<std::vector<TensorIndex>(const Path& folder, const std::function<void()>& write_own)>;

// The one writer of a checkpoints/ folder: hold the RunFolder's lock. Call it from one thread.
class CheckpointStore {
 public:
  // Clears away what a killed save left behind, so make the store before loading a checkpoint to resume from.
  CheckpointStore(FileSystem& files, Reporter& reporter, Path folder, Retention retention,
                  std::function<uint64_t()> spare_memory = available_memory);
  // Waits for a save in progress, and can only warn of its failure: call wait() first.
  ~CheckpointStore();
  CheckpointStore(const CheckpointStore&) = delete;
  CheckpointStore& operator=(const CheckpointStore&) = delete;

  // Warns if the disk cannot hold what is kept, plus the one being written, while saving at `planned_steps`
  // (rising). `validates` allows for a best checkpoint too.
  void warn_if_disk_is_short(uint64_t checkpoint_bytes, const std::vector<int64_t>& planned_steps,
                             bool validates) const;

  // Waits for the save before, copies the tensors and writes them in the background; when memory is short, or
  // without `may_copy`, it writes them before returning instead. Either way they need only be valid during
  // the call. The checkpoint appears whole or not at all, replacing any of the same step; only then are
  // others deleted.
  void save(const Checkpoint& checkpoint, bool may_copy = true, const OtherParts& others = {});

  // Takes the newest checkpoint in another store's folder, unless it has one as new, and removes that folder.
  void adopt_from(const Path& other);

  // Keeps this step too, in place of any that was named before. Waits for a save in progress.
  void spare(std::optional<int64_t> step);

  // Returns once the last save is durable, or throws its error.
  void wait();

  // Throws the error of a background save that has failed. Never blocks, so it can be called at every step.
  void check();

 private:
  void write(const Checkpoint& checkpoint, const OtherParts& others);
  void prune(int64_t saved_step);

  FileSystem& files_;
  Reporter& reporter_;
  Path folder_;
  Retention retention_;
  std::function<uint64_t()> spare_memory_;
  std::optional<int64_t> spared_;
  std::map<int64_t, std::optional<Standing>> standings_;  // as read from the indexes, each only once
  std::set<int64_t> left_alone_;                          // those with a user's files in them
  std::future<void> saving_;
};

}  // namespace shoal
