// Summing the gradients of the parts that several ranks hold, while the backward pass goes on.
#pragma once

#include <map>

#include "shoal/parallel/rank.h"
#include "shoal/parallel/rank_shards.h"

namespace shoal {

class GradientReducer {
 public:
  GradientReducer(Backend& backend, const Rank& rank) : backend_(backend), rank_(rank) {}

  // For a parameter that has been loaded. A tied one is also summed between the first and the last stage.
  void adopt(const ParameterShard& holding, int64_t block, bool is_tied);

  // The block's gradients are complete for this step. They are summed once they fill a bucket.
  void add_block(int64_t block);
  // Sums the rest, and waits for all.
  void finish();

 private:
  struct Bucket {
    op::AllReduce sum;
    size_t bytes = 0;
  };

  void send_off(Bucket& bucket);

  Backend& backend_;
  const Rank& rank_;
  std::map<AxisNames, Bucket> buckets_;
  std::map<int64_t, std::vector<std::pair<Bucket*, Tensor>>> gradients_;
  Bucket tied_;
  std::vector<Tensor> tied_gradients_;
  Backend::Ticket last_ = 0;
};

}  // namespace shoal
