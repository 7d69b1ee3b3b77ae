// One rank's part of a model, and its part in a pass. One process is the mesh of one rank.
#pragma once

#include "shoal/nn/lora.h"
#include "shoal/parallel/batch_share.h"
#include "shoal/parallel/gradient_reducer.h"
#include "shoal/parallel/mesh_hooks.h"
#include "shoal/parallel/weight_gatherer.h"

namespace shoal {

// A region's values of the tensor with that name; nothing for a parameter that starts fresh.
using WeightReader = std::function<std::optional<HostTensor>(const std::string& name, const Region& region)>;

// Every rank of the mesh makes the same calls in the same order.
class ModelShard {
 public:
  // The model's adapters must be declared. Nothing is read or sent. Throws InputError if the layout does not
  // fit. With one rank, the model may instead be loaded in any other way.
  ModelShard(Backend& backend, Model& model, const Layout& layout = {}, int rank = 0,
             std::shared_ptr<Links> links = nullptr);
  ModelShard(const ModelShard&) = delete;
  ModelShard& operator=(const ModelShard&) = delete;

  // Reads only this rank's regions. A `lender` is the same model, loaded on the same layout, whose frozen
  // base then serves both.
  void load(const WeightReader& reader, Placement base, Placement adapters, uint64_t seed = 0,
            const Model* lender = nullptr);

  // Between passes of a model that does not train, under a layout without specs. `values` are whole; a
  // parameter that has none there keeps those that it has.
  void set_adapters(std::span<const AdapterOutline> outlines, const NamedTensors& values,
                    Placement placement);

  Backend& backend() const { return backend_; }
  const Model& model() const { return model_; }
  const Layout& layout() const { return layout_; }
  const Rank& rank() const { return rank_; }
  const RankShards& shards() const { return shards_; }
  const MeshHooks& hooks() const { return hooks_; }
  bool is_first_stage() const { return stages_.index() == 0; }
  bool is_last_stage() const { return stages_.index() + 1 == stages_.size(); }
  // All the mesh's ranks.
  const Group& everyone() const { return everyone_; }

  // Off, whatever is wanted, if this stage or another is on a backend that compiles.
  PrefixSharing sharing(bool is_wanted, const ModelShard* teacher = nullptr) const;
  std::vector<PassShare> passes(std::span<const Example> examples, std::optional<int64_t> micro_batch,
                                const PrefixSharing& sharing = {}) const;
  // As upload_examples. Under `seq` the rank gets one of equal runs of the tokens.
  TokenBatch upload(std::span<const Example> examples, int64_t padded_tokens = 0,
                    const PrefixSharing& sharing = {}) const;

  // This stage's layers, from the embedding or the stage before, and on to the next. Gives the stream on the
  // last stage. The tape's backward pass returns the same way; after that of a step's last pass, call
  // finish_gradients. ParallelHooks that the pass already has are kept.
  std::optional<Var> forward(Pass& pass, bool is_last_pass = false);
  // As the model's, on the last stage. All the ranks along `model` get the same.
  ops::TokenScores loss(Pass& pass, const Var& stream, const Tensor& token_weights = {},
                        bool is_last_pass = false);
  Tensor logits(Pass& pass, const Var& stream, const Tensor& rows = {});
  // Calls `use` with what this rank's part of the logits is made from.
  void teach(Pass& pass, const Var& stream, const std::function<void(const op::Logits&)>& use);

  // Leaves each parameter's held gradient complete.
  void finish_gradients();

 private:
  // Tells each layer that has only a part of its weight which part, and whom to sum with.
  void mark_split_sites();
  Var embed(Pass& pass) const;
  // Those that pass from the blocks before that one to it or later ones.
  std::vector<const SharedSite*> shared_across(int64_t block) const;
  Shape shape_in(const Pass& pass, const SharedSite& site) const;
  Var receive_stream(Pass& pass) const;
  void send_stream(Pass& pass, const Var& stream) const;
  Var run_block(Pass& pass, int64_t block, const Var& stream, bool is_last_pass);
  const ParameterShard& shard_of(const Parameter& parameter) const;

  Backend& backend_;
  Model& model_;
  Layout layout_;
  Rank rank_;
  RankShards shards_;
  MeshHooks hooks_;
  Group everyone_, stages_, model_ranks_;
  // The number under which the head's parameters are gathered: the embedding's, if they share its table.
  int64_t head_block_;
  WeightGatherer gatherer_;
  GradientReducer reducer_;
};

}  // namespace shoal
