#include "shoal/nn/feed_forward.h"

#include "shoal/ops/basic.h"

namespace shoal::nn {
namespace {

std::vector<Scope> numbered_scopes(const Scope& scope, int64_t count) {
  std::vector<Scope> scopes;
  scopes.reserve(count);
  for (int64_t index = 0; index < count; ++index) scopes.push_back(scope / index);
  return scopes;
}

}  // namespace

GatedFeedForward::GatedFeedForward(const std::vector<Scope>& scopes, const GatedConfig& config)
    : function_(config.function) {
  const LinearOptions options{.bias = config.bias};
  for (const Scope& scope : scopes) {
    gate_.emplace_back(scope / config.gate_name, config.width, config.inner, options);
    up_.emplace_back(scope / config.up_name, config.width, config.inner, options);
    down_.emplace_back(scope / config.down_name, config.inner, config.width, options);
  }
}

Var GatedFeedForward::grouped(Pass& pass, const Var& x, const ops::RowAssignment& rows,
                              Range networks) const {
  const auto apply = [&](std::span<const Linear> layers, const Var& input) {
    return Linear::grouped(pass, layers.subspan(networks.first, networks.count), input, rows);
  };
  const Var gate = apply(gate_, x);
  const Var up = apply(up_, x);
  return apply(down_, ops::activation(pass.tape, function_, gate, up));
}

MixtureOfExperts::MixtureOfExperts(const Scope& scope, const MixtureConfig& config)
    : router_(scope / "gate", config.expert.width, config.experts, {.is_router = true}),
      experts_(numbered_scopes(scope / "experts", config.experts), config.expert),
      top_k_(config.top_k),
      renormalize_(config.renormalize) {}

Var MixtureOfExperts::operator()(Pass& pass, const Var& x) const {
  Tape& tape = pass.tape;
  const Var logits = router_(pass, x);
  pass.offer(router_.path(), logits);
  const ops::Routed routed = pass.hooks->route(pass, logits, top_k_, renormalize_);
  if (routed.statistics) pass.router_statistics.push_back(routed.statistics);

  const Tensor& sources = routed.routing.sources;
  ops::RowAssignment rows{.group_offsets = routed.routing.offsets};
  if (pass.batch.adapters)
    rows.adapters = ops::take_rows(tape, {pass.batch.adapters}, sources, DType::i32).value;
  const Var sorted = ops::take_rows(tape, x, sources, x.value.dtype());
  const auto run = [&](const Var& input, const ops::RowAssignment& assignment, Range which) {
    return experts_.grouped(pass, input, assignment, which);
  };
  return ops::combine(tape, pass.hooks->experts(pass, sorted, rows, run), routed);
}

}  // namespace shoal::nn
