// Where a scheduler's steps are computed: on the ranks of a mesh, which may be one.
#pragma once

#include <functional>
#include <memory>

#include "shoal/comm/links.h"
#include "shoal/infer/decoder.h"

namespace shoal {

// Calls take effect in the order they are made, also while steps are in flight. Any may throw RankLost, after
// which the runner is of no more use.
class StepRunner {
 public:
  struct Capacity {
    int64_t pools = 1;  // parts of the cache; all of a sequence's pages are in one
    KvLayout layout;    // of each
    int64_t depth = 1;  // how many steps can be worked on at once
  };

  virtual ~StepRunner() = default;

  virtual Capacity capacity() const = 0;

  // Keeps nothing that the sequences point to.
  virtual void start(std::span<const SequenceStep> sequences) = 0;
  // Waits for the oldest step in flight: a result for each of its sequences.
  virtual std::vector<StepResult> finish() = 0;
};

// One whose pages can be copied to another.
class PagedRunner : public StepRunner {
 public:
  // As KvCache's, with all layers and heads, wherever they are held.
  virtual KvPages read(int32_t pool, const PageLists& pages) = 0;
  virtual void write(int32_t pool, const KvPages& copies, const PageLists& pages) = 0;
};

// Where a scheduler gets its runner, and others later. Both are called on the scheduler's thread.
struct RunnerSource {
  // Called at the start, and again once the runner before has been destroyed; `lost` is why, or null if that
  // one was sound. The requests under way are then computed again, and their answers go on where they were.
  // If it throws, they fail with its message, and the next step asks again.
  std::function<std::unique_ptr<StepRunner>(const RankLost* lost)> make;
  // Optional, asked before each step: whether to replace a sound runner, as when a machine has joined.
  std::function<bool()> has_better;
};

}  // namespace shoal
