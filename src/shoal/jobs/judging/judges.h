// What judges a job's model besides the targets in its rows.
#pragma once

#include "shoal/jobs/judging/answerer.h"
#include "shoal/jobs/judging/reference_scores.h"

namespace shoal {

// Training's batches and validation share them. Each is idle unless the recipe's objective or metric calls
// for it.
struct Judges {
  RankGroup& group;
  const Answerer answerer;
  ReferenceScores reference;
  const score::Rewards& rewards;

  Judges(const std::shared_ptr<RankGroup>& ranks, const std::optional<TextCodec>& codec,
         const score::Rewards& given_rewards, const std::atomic<bool>& stop)
      : group(*ranks), answerer(ranks, codec, stop), reference(*ranks), rewards(given_rewards) {}

  const Recipe& recipe() const { return group.setup().recipe; }
};

inline score::Rewards rewards_of(const Recipe& recipe, const std::atomic<bool>& stop) {
  return {recipe.reward, recipe.reward_functions, recipe.reward_timeout, stop};
}

}  // namespace shoal
