// The collectives inside a block, for `model`, `seq` and `expert`.
#pragma once

#include "shoal/parallel/rank.h"
#include "shoal/parallel/rank_shards.h"

namespace shoal {

class MeshHooks : public nn::ParallelHooks {
 public:
  MeshHooks(const ModelConfig& config, const RankShards& shards, const Rank& rank);

  Var branch(Pass& pass, const std::string& path, const Layer& layer, const Var& x) const override;
  Var branch_input(Pass& pass, const std::string& path, const Var& x) const override;
  // A cache has each layer's attended_heads().
  Var attend(Pass& pass, int64_t layer, const op::AttentionSpec& spec,
             const ops::AttentionInputs& in) const override;
  ops::Routed route(Pass& pass, const Var& logits, const ops::Choosing& choosing) const override;
  Var experts(Pass& pass, const Var& sorted, const ops::RowAssignment& rows,
              const RunExperts& run) const override;

  // The KV heads that this rank's queries attend to. Where those do not share them evenly, or `seq` has more
  // ranks than there are, each query head has one of its own, so that some come more than once.
  std::vector<int64_t> attended_heads(int64_t layer) const;

 private:
  const ModelConfig& config_;
  const RankShards& shards_;
  Group model_, sequence_, experts_;
  std::vector<Range> expert_shares_;
};

}  // namespace shoal
