// The order in which an epoch takes a source's shards.
#pragma once

#include <numeric>
#include <vector>

#include "shoal/data/options.h"
#include "shoal/data/pipeline/permutation.h"

namespace shoal {

inline std::vector<size_t> shard_order(size_t count, const DataOptions& options, uint64_t epoch) {
  // Keeps these numbers apart from the others that are drawn from the same seed.
  constexpr uint64_t kShardDomain = 0x7368617264;
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (options.shuffle) permute(order, random_bits(random_bits(options.seed, kShardDomain), epoch));
  return order;
}

}  // namespace shoal
