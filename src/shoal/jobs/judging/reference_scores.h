// What the reference model makes of the answers that an objective compares.
#pragma once

#include <unordered_map>

#include "shoal/runtime/rank_group.h"

namespace shoal {

// Computes each answer's log-probability once. The last bits of one depend on what shared its pass, so a run
// keeps them in a file, a line for each batch, and resumes with the very same.
class ReferenceScores {
 public:
  // Without a frozen model in the group, every log-probability is 0.
  explicit ReferenceScores(RankGroup& group) : group_(group) {}

  // Takes what the file has if the run `resumes`, and from now on adds to it.
  void keep_in(FileSystem& files, const Path& file, bool resumes);
  // Before a checkpoint is saved.
  void sync();

  // Sets each one's reference_log_prob.
  void add_sums(std::span<Example> examples);
  // Sets each one's reference_log_probs. These are not kept, since no rollout comes twice.
  void add_each(std::span<Example> examples) const;

 private:
  RankGroup& group_;
  std::unordered_map<uint64_t, double> sums_;  // by a checksum of the tokens
  std::unique_ptr<WritableFile> file_;
};

}  // namespace shoal
