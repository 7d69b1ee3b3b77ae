// Shares each batch among replicas by the speeds that they have shown lately, which a short timing before the
// job only guesses at, and which change when a machine gets hot or its owner uses it.
#pragma once

#include "shoal/parallel/batch_share.h"

namespace shoal {

// The tokens for each replica, of consecutive groups, such that the last to finish does so soonest. Each
// gets a group if there are enough, so that its speed stays known.
std::vector<double> quickest_shares(std::span<const Example> examples,
                                    std::span<const double> tokens_per_second);

// Every replica has one. They are told the same times, so they agree.
class BatchBalancer {
 public:
  // The layout is settled, and its mesh is along `data` alone. Its shares hold until all have been timed.
  explicit BatchBalancer(Layout layout);

  // As share_batch.
  std::vector<PassShare> passes(int rank, std::span<const Example> examples, int64_t micro_batch,
                                const PrefixSharing& sharing = {});
  // How long each replica took over what passes() last gave it.
  void record(std::span<const double> seconds);

 private:
  Layout layout_;
  std::vector<double> given_;  // tokens, by replica
  std::vector<double> recent_tokens_;
  std::vector<double> recent_seconds_;
};

}  // namespace shoal
