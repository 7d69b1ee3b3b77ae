#include "shoal/parallel/mesh_hooks.h"

#include "shoal/ops/basic.h"
#include "shoal/ops/collectives.h"

namespace shoal {
namespace {

// `x` has the heads `present`.
Var pick_heads(Tape& tape, const Var& x, Range present, const std::vector<int64_t>& wanted) {
  if (std::ssize(wanted) == present.count && wanted.front() == present.first &&
      wanted.back() + 1 == present.end() && std::ranges::adjacent_find(wanted) == wanted.end()) {
    return x;
  }
  const std::vector<Var> heads = ops::split_columns(tape, x, present.count);
  std::vector<Var> picked;
  picked.reserve(wanted.size());
  for (const int64_t head : wanted) picked.push_back(heads[head - present.first]);
  return ops::join_columns(tape, picked);
}

}  // namespace

MeshHooks::MeshHooks(const ModelConfig& config, const RankShards& shards, const Rank& rank)
    : config_(config),
      shards_(shards),
      model_(rank.group({"model"})),
      sequence_(rank.group({"seq"})),
      experts_(rank.group({"expert"})) {
  for (int member = 0; member < experts_.size(); ++member)
    expert_shares_.push_back(even_share(config.experts, experts_.size(), member));
}

Var MeshHooks::branch(Pass& pass, const std::string& path, const Layer& layer, const Var& x) const {
  if (!shards_.split_branches.contains(path)) return layer(pass, x);
  // A router's gradient is summed over the ranks like the rest, so only one of them adds its own losses.
  const ops::RouterTraining router = pass.router;
  if (model_.index() > 0) pass.router.balance = pass.router.z = 0;
  const Var share = layer(pass, ops::fan_out(pass.tape, model_, x));
  pass.router = router;
  return ops::sum_over(pass.tape, model_, share);
}

Var MeshHooks::branch_input(Pass& pass, const std::string& path, const Var& x) const {
  return shards_.split_branches.contains(path) ? ops::fan_out(pass.tape, model_, x) : x;
}

std::vector<int64_t> MeshHooks::attended_heads(int64_t layer) const {
  const auto [queries, keys, queries_per_key] = shards_.heads[layer];
  std::vector<int64_t> each;
  for (int64_t head = queries.first; head < queries.end(); ++head) each.push_back(head / queries_per_key);
  std::vector<int64_t> distinct = each;
  distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
  const bool is_even = distinct.size() == 1 || std::ssize(distinct) * queries_per_key == queries.count;
  return is_even && std::ssize(distinct) >= sequence_.size() ? distinct : each;
}

Var MeshHooks::attend(Pass& pass, int64_t layer, const op::AttentionSpec& spec,
                      const ops::AttentionInputs& in) const {
  ops::AttentionInputs own = in;
  if (!config_.layers[layer].attention.is_latent) {
    const std::vector<int64_t> wanted = attended_heads(layer);
    own.k = pick_heads(pass.tape, in.k, shards_.heads[layer].keys, wanted);
    own.v = pick_heads(pass.tape, in.v, shards_.heads[layer].keys, wanted);
  }
  if (pass.cache != nullptr) return ParallelHooks::attend(pass, layer, spec, own);
  return ops::attention_over(pass.tape, sequence_, own, pass.batch.tree(), spec);
}

ops::Routed MeshHooks::route(Pass& pass, const Var& logits, const ops::Choosing& choosing) const {
  // In decoding, each rank along `seq` has all the tokens.
  return ops::route(pass.tape, logits, {pass.batch.examples, pass.batch.members}, choosing, pass.router,
                    pass.cache != nullptr ? Group() : sequence_);
}

Var MeshHooks::experts(Pass& pass, const Var& sorted, const ops::RowAssignment& rows,
                       const RunExperts& run) const {
  if (experts_.size() == 1) return ParallelHooks::experts(pass, sorted, rows, run);
  Tape& tape = pass.tape;
  const op::ExpertTraffic traffic =
      ops::count_expert_rows(tape.backend(), experts_, expert_shares_, rows.group_offsets);
  ops::RowAssignment own{traffic.own_offsets};
  if (rows.adapters) own.adapters = ops::to_experts(tape, traffic, {rows.adapters}).value;
  const Var results = run(ops::to_experts(tape, traffic, sorted), own, shards_.experts);
  return ops::from_experts(tape, traffic, results, sorted.value.rows());
}

}  // namespace shoal
