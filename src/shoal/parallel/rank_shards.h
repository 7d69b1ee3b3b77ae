// What the rules mean for one rank that calls collectives itself: which part of each parameter it holds,
// which it computes with, and with whom it shares them.
#pragma once

#include <set>

#include "shoal/parallel/sharding_rules.h"

namespace shoal {

struct ParameterShard {
  Parameter* parameter = nullptr;
  int64_t block = 0;  // as in ParameterRule; a tied table is the head's on a last stage that is not the first

  Region used;            // by the forward pass; `model` splits it in whole heads, as evenly as can be
  Region held;            // between passes
  AxisNames gather_axes;  // the ranks along these hold the parts of `used`: a grid with `row_parts` rows
  int64_t row_parts = 1;

  std::vector<Range> input_shares;  // of the ranks along `model`, if its layer gathers its inputs

  AxisNames summed_axes;  // the ranks along these hold the same part, and each has a share of its gradient
  bool is_owner = false;  // the one rank that saves this part and counts it in the gradient's norm
};

struct HeadShare {
  Range queries;
  Range keys;  // the KV heads that this rank computes
  int64_t queries_per_key = 1;
};

struct RankShards {
  std::vector<ParameterShard> parameters;  // those of its stage and its experts
  Range layers;
  Range experts;
  std::vector<HeadShare> heads;          // for each of the model's layers
  std::set<std::string> split_branches;  // the paths of those that `model` splits
  bool splits_embedding = false;
  bool splits_head = false;
  bool gathers = false;  // some rank does, even if this one does not
};

// The layout must be settled. Throws InputError, naming it, for a spec that cannot be run with collectives.
RankShards rank_shards(Model& model, const Layout& layout, int rank);

}  // namespace shoal
