// One rank's part in the steps of a mesh.
#pragma once

#include "shoal/infer/decoder.h"
#include "shoal/infer/options.h"
#include "shoal/parallel/model_shard.h"

namespace shoal {

// How the ranks along `model` share the cache. Those along `data` and `expert` always take whole sequences.
enum class KvShard : uint8_t { heads, batch };

// By heads, unless there are too few to go round.
KvShard default_kv_shard(const ModelConfig& config, const Mesh& mesh);

// The same on every rank.
struct MeshCache {
  DType precision = DType::f32;  // of the activations
  KvLayout layout;               // of each pool, with all layers and heads
  KvShard shard = KvShard::heads;
};

// A replica is the ranks at one place along the batch axes. It has a pool, or one for each rank along
// `model`; a replica's pools have consecutive numbers.
int64_t pools_of_replica(const Mesh& mesh, KvShard shard);
int64_t pool_count(const Mesh& mesh, KvShard shard);

// Throws InputError for an axis or a spec that only training has a use for. `layout` is settled.
void check_servable(Model& model, const Layout& layout);

// Some of the KV heads of each of a model's layers, in order.
using LayerHeads = std::vector<std::vector<int64_t>>;

// All the ranks of a replica take the same steps, with the sequences in the order of their pools. Ranks that
// differ along `expert` or `fsdp` take every step together, if need be without sequences, and those along
// `seq` repeat each other. Only the last stage has results.
class ShardDecoder final : public Decoder {
 public:
  // Sends nothing. The shard must outlive it.
  ShardDecoder(ModelShard& shard, const MeshCache& cache);

  // Those that its cache has: of another stage's layers, only those that it borrows from.
  const LayerHeads& heads() const { return heads_; }

 private:
  class Attention;

  ShardDecoder(ModelShard& shard, const MeshCache& cache, LayerHeads heads);

  std::optional<Var> forward(Pass& pass, std::span<const SequenceStep> sequences) override;
  Tensor logits(Pass& pass, const Var& stream, const Tensor& rows) override;

  ModelShard& shard_;
  bool is_by_batch_;
  LayerHeads heads_;
};

}  // namespace shoal
