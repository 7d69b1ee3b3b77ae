// A scheduler's steps on a mesh: rank 0 directs, and each rank of the mesh decodes its part.
#pragma once

#include "shoal/comm/commands.h"
#include "shoal/comm/wire.h"
#include "shoal/infer/mesh/shard_decoder.h"
#include "shoal/infer/step_runner.h"

namespace shoal {

// Obeys the commands that concern decoding, with the shard's weights as they are at the time.
class DecodingRank {
 public:
  // The shard must outlive it. The cache takes memory only between open_cache and close_cache.
  DecodingRank(ModelShard& shard, MeshCache cache) : shard_(shard), cache_(std::move(cache)) {}

  // A failure is thrown, and it is then the caller's to tell the other ranks.
  void obey(RankCommand command, WireReader& arguments);

 private:
  void decode(ShardDecoder& decoder, WireReader& arguments) const;
  void read(ShardDecoder& decoder, const PageLists& pages) const;
  void write(ShardDecoder& decoder, WireReader& arguments) const;

  ModelShard& shard_;
  MeshCache cache_;
  std::optional<ShardDecoder> decoder_;
};

// For rank 0. `layout` is settled, and `own` is this rank's loaded shard, or null if the mesh leaves it out.
// Waits until every rank has opened its cache, which destroying the runner closes. `check` is called after
// each step, and may throw. The stages overlap fully only if this rank is in the first or in none, since it
// computes inside start().
std::unique_ptr<PagedRunner> lead_steps(std::shared_ptr<Links> links, const Layout& layout,
                                        const MeshCache& cache, ModelShard* own,
                                        std::function<void()> check = {});

}  // namespace shoal
