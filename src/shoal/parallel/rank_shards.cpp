#include "shoal/parallel/rank_shards.h"

#include <algorithm>
#include <numeric>

#include "shoal/base/error.h"
#include "shoal/base/hash.h"

namespace shoal {
namespace {

bool has_axis(const AxisNames& axes, std::string_view axis) { return std::ranges::count(axes, axis) > 0; }

bool is_split_by_model(const ParameterRule& rule) { return has_axis(rule.spec.all_axes(), "model"); }

[[noreturn]] void refuse_spec(const ParameterRule& rule, std::string_view reason) {
  fail_input("the cpu backend cannot run the spec {} of {}: {}", rule.spec.to_string(), rule.parameter->name,
             reason);
}

void check_spec(const ParameterRule& rule) {
  const AxisNames axes = rule.spec.all_axes();
  if (has_axis(axes, "pipeline")) refuse_spec(rule, "`pipeline` places whole layers; see --stage-layers");
  if (has_axis(axes, "expert") && rule.expert >= 0) refuse_spec(rule, "`expert` places whole experts");
  if (!has_axis(axes, "model")) return;
  if (rule.model_dimension < 0)
    refuse_spec(rule, "`model` splits only heads, feed-forward width and vocabulary");
  if (rule.spec.axes_of(rule.model_dimension) != AxisNames{"model"})
    refuse_spec(rule, fmt::format("`model` can only have dimension {}, to itself", rule.model_dimension));
}

Range scaled(Range range, int64_t unit) { return {range.first * unit, range.count * unit}; }

class ShardMaker {
 public:
  ShardMaker(Model& model, const Layout& layout, int rank)
      : model_(model),
        config_(model.config()),
        mesh_(layout.mesh),
        rank_(rank),
        rules_(sharding_rules(model, layout.mesh, layout.specs, layout.gathers_inputs)) {
    const auto stage = layout.stage_layers.begin() + index("pipeline");
    result_.layers = {std::reduce(layout.stage_layers.begin(), stage), *stage};
    result_.experts = even_share(config_.experts, size("expert"), index("expert"));
  }

  RankShards make() {
    find_splits();
    const int64_t after_last = std::ssize(config_.layers);
    const bool is_first = index("pipeline") == 0;
    const bool is_last = index("pipeline") + 1 == size("pipeline");
    for (const ParameterRule& rule : rules_) {
      result_.gathers =
          result_.gathers || std::ssize(rule.spec.all_axes()) > (is_split_by_model(rule) ? 1 : 0);
      const auto is_within = [](int64_t value, Range range) {
        return value >= range.first && value < range.end();
      };
      const bool is_here = rule.block == ParameterRule::kEmbedding ? is_first
                           : rule.block == after_last              ? is_last
                                                                   : is_within(rule.block, result_.layers);
      if (is_here && (rule.expert < 0 || is_within(rule.expert, result_.experts))) {
        result_.parameters.push_back(shard_for(rule));
      } else if (is_last && model_.parameters().is_tied(*rule.parameter)) {
        ParameterShard& copy = result_.parameters.emplace_back(shard_for(rule));
        copy.block = after_last;
        copy.is_owner = false;
      }
    }
    return std::move(result_);
  }

 private:
  int64_t size(const std::string& axis) const { return mesh_.size_along({axis}); }
  int64_t index(const std::string& axis) const { return mesh_.index_along({axis}, rank_); }
  Range share_of(int64_t count) const { return even_share(count, size("model"), index("model")); }

  // A branch is split if any of its layers is. Then all must be, except that keys and values may stay whole.
  void find_splits() {
    std::set<int64_t> blocks_with_split_keys;
    for (const ParameterRule& rule : rules_) {
      check_spec(rule);
      if (!is_split_by_model(rule)) continue;
      if (rule.branch != nullptr) result_.split_branches.insert(rule.branch->path());
      if (rule.split.divides == Divides::kv_heads || rule.split.divides == Divides::all_heads) {
        if (const int64_t count = config_.layers[rule.block].attention.kv_heads; count < size("model"))
          refuse_spec(rule, fmt::format("there are {} KV heads", count));
        blocks_with_split_keys.insert(rule.block);
      }
      result_.splits_embedding = result_.splits_embedding || rule.parameter == &model_.token_table();
      result_.splits_head = result_.splits_head || rule.parameter == &model_.head();
    }
    for (const ParameterRule& rule : rules_) {
      if (rule.model_dimension < 0 || !is_in_split_part(rule) || is_split_by_model(rule)) continue;
      if (rule.split.divides != Divides::kv_heads || blocks_with_split_keys.contains(rule.block))
        refuse_spec(
            rule, fmt::format("`model` must split all the projections of {}, or none", rule.branch->path()));
    }
    for (int64_t layer = 0; layer < std::ssize(config_.layers); ++layer) {
      const AttentionSite& all = config_.layers[layer].attention;
      HeadShare& heads = result_.heads.emplace_back(
          HeadShare{{0, all.heads}, {0, all.kv_heads}, all.heads / std::max<int64_t>(all.kv_heads, 1)});
      if (blocks_with_split_keys.contains(all.lender.value_or(layer))) {
        heads.keys = share_of(all.kv_heads);
        heads.queries = scaled(heads.keys, heads.queries_per_key);
      } else if (result_.split_branches.contains(model_.blocks()[layer].branch_with(all.path)->path())) {
        heads.queries = share_of(all.heads);
      }
    }
  }

  // Whether what it gives is summed over `model`.
  bool is_in_split_part(const ParameterRule& rule) const {
    if (rule.branch != nullptr) return result_.split_branches.contains(rule.branch->path());
    if (rule.adapts_head) return result_.splits_head;
    return rule.block == ParameterRule::kEmbedding && result_.splits_embedding && !rule.follows_embedding;
  }

  // A rank's share of one of the layer's parts.
  Range model_run(const ParameterRule& rule, Divides divides, int64_t length, int64_t member) const {
    int64_t units = length;
    if (divides == Divides::inner_width) {
      if (length < size("model")) refuse_spec(rule, fmt::format("its width is {}", length));
      // In the groups that quantisation takes.
      if (length % 32 == 0 && length / 32 >= size("model")) units = length / 32;
    } else if (divides != Divides::vocabulary && divides != Divides::outputs) {
      const AttentionSite& all = config_.layers[rule.block].attention;
      units = result_.heads[rule.block].keys.count < all.kv_heads ? all.kv_heads : all.heads;
    }
    return scaled(even_share(units, size("model"), member), length / units);
  }

  std::vector<Range> model_runs(const ParameterRule& rule) const {
    const int64_t length = rule.parameter->shape[rule.model_dimension] / rule.split.parts;
    std::vector<Range> runs(rule.split.parts, model_run(rule, rule.split.divides, length, index("model")));
    for (int64_t part = 0; part < rule.split.parts; ++part) runs[part].first += part * length;
    return runs;
  }

  ParameterShard shard_for(const ParameterRule& rule) const {
    ParameterShard holding{rule.parameter, rule.block, whole_region(rule.parameter->shape)};
    const bool is_split = is_split_by_model(rule);
    if (is_split) holding.used[rule.model_dimension] = model_runs(rule);
    for (int64_t member = 0; is_split && rule.gathered && member < size("model"); ++member) {
      holding.input_shares.push_back(
          model_run(rule, rule.gathered->divides, rule.parameter->shape[1 - rule.model_dimension], member));
    }
    holding.held = holding.used;
    for (int d = 0; d < std::ssize(holding.used); ++d) {
      const AxisNames& axes = rule.spec.axes_of(d);
      if (axes.empty() || (is_split && d == rule.model_dimension)) continue;
      holding.held[d] = {
          piece_of(rule.parameter->shape[d], mesh_.size_along(axes), mesh_.index_along(axes, rank_))};
      holding.gather_axes.insert(holding.gather_axes.end(), axes.begin(), axes.end());
      if (d + 1 < std::ssize(holding.used)) holding.row_parts = mesh_.size_along(axes);
    }

    AxisNames copies;
    for (const std::string axis : {"data", "expert", "fsdp", "seq", "model"}) {
      if (size(axis) == 1 || has_axis(rule.spec.all_axes(), axis) || (axis == "expert" && rule.expert >= 0))
        continue;
      copies.push_back(axis);
      if (axis != "model" || is_in_split_part(rule)) holding.summed_axes.push_back(axis);
    }
    const auto owner = static_cast<int64_t>(checksum(rule.parameter->name) % mesh_.size_along(copies));
    holding.is_owner = owner == mesh_.index_along(copies, rank_);
    return holding;
  }

  const Model& model_;
  const ModelConfig& config_;
  const Mesh& mesh_;
  int rank_;
  std::vector<ParameterRule> rules_;
  RankShards result_;
};

}  // namespace

RankShards rank_shards(Model& model, const Layout& layout, int rank) {
  RankShards shards = ShardMaker(model, layout, rank).make();
  if (!layout.has_replicas_apart) return shards;
  // Replicas that differ cannot share the saving: a checkpoint is the first one's.
  for (ParameterShard& holding : shards.parameters) {
    holding.summed_axes.clear();
    holding.is_owner = rank == layout.mesh.ranks().front();
  }
  return shards;
}

}  // namespace shoal
