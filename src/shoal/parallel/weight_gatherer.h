// Parameters that are held in parts are whole only while their block runs, and so are their gradients.
#pragma once

#include <map>

#include "shoal/parallel/rank.h"
#include "shoal/parallel/rank_shards.h"

namespace shoal {

// Blocks are numbered as in ParameterShard. For a block with nothing to gather, every call does nothing.
class WeightGatherer {
 public:
  WeightGatherer(Backend& backend, const Rank& rank) : backend_(backend), rank_(rank) {}

  // Takes over a parameter that has just been loaded; a quantised one as all of its `used` region.
  void adopt(const ParameterShard& holding, int64_t block);
  // The same for a frozen one that has the tensors of another gatherer's. The two must not run at once.
  void borrow(const ParameterShard& holding, int64_t block);

  // Begins to gather, unless that has been done. Then waits for it. Then lets the memory go.
  void prefetch(int64_t block);
  void need(int64_t block);
  void drop(int64_t block);

  // Gives the block whole gradients, at zero. Then begins to add them to the ranks' parts.
  void open_gradients(int64_t block);
  void scatter_gradients(int64_t block);
  // Waits for the last of those.
  void finish_scattering();

 private:
  // The tensors of a block that the same ranks share.
  struct Bundle {
    op::AllGather weights;
    op::ReduceScatter gradients;
  };
  struct Unit {
    std::map<AxisNames, Bundle> bundles;
    std::optional<Backend::Ticket> gathering;
  };

  Bundle& bundle_of(const ParameterShard& holding, int64_t block);

  Backend& backend_;
  const Rank& rank_;
  std::map<int64_t, Unit> units_;
  std::optional<int64_t> scattered_block_;
  Backend::Ticket scattering_ = 0;
};

}  // namespace shoal
