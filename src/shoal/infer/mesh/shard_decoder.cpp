#include "shoal/infer/mesh/shard_decoder.h"

#include <numeric>

#include "shoal/ops/basic.h"

namespace shoal {
namespace {

LayerHeads cached_heads(const ModelShard& shard, const MeshCache& cache) {
  LayerHeads heads(cache.layout.layers.size());
  for (int64_t own = shard.shards().layers.first; own < shard.shards().layers.end(); ++own) {
    // A stage that borrows another's keys and values stores them again.
    const int64_t layer = shard.model().config().layers[own].attention.lender.value_or(own);
    heads[layer].resize(cache.layout.layers[layer].kv_heads);
    std::iota(heads[layer].begin(), heads[layer].end(), 0);
    if (cache.shard == KvShard::heads && !heads[layer].empty())
      heads[layer] = shard.hooks().attended_heads(layer);
  }
  return heads;
}

KvLayout own_layout(KvLayout layout, const LayerHeads& heads) {
  for (size_t layer = 0; layer < heads.size(); ++layer)
    layout.layers[layer].kv_heads = std::ssize(heads[layer]);
  return layout;
}

}  // namespace

KvShard default_kv_shard(const ModelConfig& config, const Mesh& mesh) {
  return !config.is_recurrent() && config.kv_heads() < mesh.size_along({"model"}) ? KvShard::batch
                                                                                  : KvShard::heads;
}

int64_t pools_of_replica(const Mesh& mesh, KvShard shard) {
  return shard == KvShard::batch ? mesh.size_along({"model"}) : 1;
}

int64_t pool_count(const Mesh& mesh, KvShard shard) {
  return mesh.size_along(batch_axes()) * pools_of_replica(mesh, shard);
}

void check_servable(Model& model, const Layout& layout) {
  const Mesh& mesh = layout.mesh;
  for (const std::string axis : {"fsdp", "seq"}) {
    if (mesh.size_along({axis}) == 1) continue;
    fail_input(
        "mesh {}={}: that axis is for training; a model is served over model, pipeline, expert and data",
        axis, mesh.size_along({axis}));
  }
  if (rank_shards(model, layout, mesh.ranks().front()).gathers)
    fail_input("--shard: in serving, only `model` can split a weight");
}

// For one step. With the cache split by batch, the ranks along `model` trade their heads of all the rows for
// all the heads of their own rows, attend, and trade back.
class ShardDecoder::Attention final : public MeshHooks {
 public:
  Attention(const ShardDecoder& decoder, const Pass& pass, std::span<const SequenceStep> sequences)
      : MeshHooks(decoder.shard_.hooks()),
        shard_(decoder.shard_),
        group_(decoder.is_by_batch_ ? shard_.rank().group({"model"}) : Group()),
        is_idle_(sequences.empty()),
        rows_(group_.size()) {
    for (const SequenceStep& sequence : sequences)
      rows_[sequence.pool % group_.size()].count += std::ssize(sequence.tokens);
    for (size_t member = 1; member < rows_.size(); ++member) rows_[member].first = rows_[member - 1].end();
    if (group_.size() == 1 || own_rows().count == 0) return;
    std::vector<int32_t> own(own_rows().count);
    std::iota(own.begin(), own.end(), own_rows().first);
    const Tensor ids = shard_.backend().upload_ints(own);
    segments_ = ops::take_rows(pass.tape, {pass.batch.segments}, ids, DType::i32).value;
    positions_ = ops::take_rows(pass.tape, {pass.batch.positions}, ids, DType::i32).value;
  }

  Var attend(Pass& pass, int64_t layer, const op::AttentionSpec& spec,
             const ops::AttentionInputs& in) const override {
    const auto& [q, k, v, sinks] = in;
    if (is_idle_) return q;
    if (group_.size() == 1) return MeshHooks::attend(pass, layer, spec, in);
    Backend& backend = shard_.backend();
    const AttentionSite& site = shard_.model().config().layers[layer].attention;
    const HeadShare& own = shard_.shards().heads[layer];
    const bool splits_keys = own.keys.count < site.kv_heads;
    const std::vector<Range> key_columns =
        columns_of(site.kv_heads * site.head_dim, site.kv_heads, splits_keys);
    const auto by_query = [&](int64_t each) {
      return columns_of(site.heads * each, splits_keys ? site.kv_heads : site.heads,
                        own.queries.count < site.heads);
    };
    const std::vector<Range> query_columns = by_query(site.head_dim);

    const Tensor queries = to_own_rows(q.value, query_columns);
    const Tensor keys = to_own_rows(k.value, key_columns);
    const Tensor values = site.is_latent ? keys : to_own_rows(v.value, key_columns);
    const Tensor own_sinks = sinks.value ? to_own_rows(sinks.value, by_query(1)) : Tensor{};
    op::Exchange back{.group = group_, .x = queries, .y = backend.empty_like(q.value)};
    if (own_rows().count > 0)
      back.x = pass.cache->attend(layer, pass.page_tables,
                                  {queries, keys, values, segments_, positions_, {}, spec}, own_sinks);
    for (int member = 0; member < group_.size(); ++member) {
      back.sent.push_back({{0, own_rows().count}, query_columns[member]});
      back.received.push_back({rows_[member], {0, q.value.columns()}});
    }
    backend.run(back);
    return {back.y};
  }

 private:
  Range own_rows() const { return rows_[group_.index()]; }

  // What each member has of `all` columns, which are dealt out in `units` or else not at all.
  std::vector<Range> columns_of(int64_t all, int64_t units, bool is_split) const {
    const int64_t width = all / units;
    std::vector<Range> columns;
    columns.reserve(group_.size());
    for (int member = 0; member < group_.size(); ++member) {
      const Range share = is_split ? even_share(units, group_.size(), member) : Range{0, units};
      columns.push_back({share.first * width, share.count * width});
    }
    return columns;
  }

  Tensor to_own_rows(const Tensor& x, const std::vector<Range>& columns) const {
    const int64_t width = columns.back().end();
    op::Exchange exchange{
        .group = group_, .x = x, .y = shard_.backend().empty(x.dtype(), {own_rows().count, width})};
    for (int member = 0; member < group_.size(); ++member) {
      const bool trades = x.columns() < width || member == group_.index();
      exchange.sent.push_back(trades ? op::Patch{rows_[member], {0, x.columns()}} : op::Patch{});
      exchange.received.push_back(trades ? op::Patch{{0, own_rows().count}, columns[member]} : op::Patch{});
    }
    shard_.backend().run(exchange);
    return exchange.y;
  }

  const ModelShard& shard_;
  Group group_;
  bool is_idle_;
  std::vector<Range> rows_;  // of each member
  Tensor segments_, positions_;
};

ShardDecoder::ShardDecoder(ModelShard& shard, const MeshCache& cache)
    : ShardDecoder(shard, cache, cached_heads(shard, cache)) {}

ShardDecoder::ShardDecoder(ModelShard& shard, const MeshCache& cache, LayerHeads heads)
    : Decoder(shard.backend(), shard.model(), cache.precision, own_layout(cache.layout, heads)),
      shard_(shard),
      is_by_batch_(cache.shard == KvShard::batch),
      heads_(std::move(heads)) {}

std::optional<Var> ShardDecoder::forward(Pass& pass, std::span<const SequenceStep> sequences) {
  const Attention attention(*this, pass, sequences);
  const nn::ParallelHooks* before = std::exchange(pass.hooks, &attention);
  std::optional<Var> stream = shard_.forward(pass);
  pass.hooks = before;
  return stream;
}

Tensor ShardDecoder::logits(Pass& pass, const Var& stream, const Tensor& rows) {
  return shard_.logits(pass, stream, rows);
}

}  // namespace shoal
