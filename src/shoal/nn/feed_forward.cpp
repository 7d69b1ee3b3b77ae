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

Var GatedFeedForward::grouped(Pass& pass, const Var& x, const ops::RowAssignment& rows) const {
  const Var gate = Linear::grouped(pass, gate_, x, rows);
  const Var up = Linear::grouped(pass, up_, x, rows);
  return Linear::grouped(pass, down_, ops::activation(pass.tape, function_, gate, up), rows);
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
  const ops::Routed routed = ops::route(tape, logits, pass.batch.examples, top_k_, renormalize_, pass.router);
  if (routed.statistics) pass.router_statistics.push_back(routed.statistics);

  const Tensor& sources = routed.routing.sources;
  ops::RowAssignment rows{.group_offsets = routed.routing.offsets};
  if (pass.batch.adapters)
    rows.adapters = ops::take_rows(tape, {pass.batch.adapters}, sources, DType::i32).value;
  const Var sorted = ops::take_rows(tape, x, sources, x.value.dtype());
  return ops::combine(tape, experts_.grouped(pass, sorted, rows), routed);
}

}  // namespace shoal::nn
