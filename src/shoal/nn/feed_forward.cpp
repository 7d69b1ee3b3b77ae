#include "shoal/nn/feed_forward.h"

#include <algorithm>

#include "shoal/ops/basic.h"

namespace shoal::nn {

GatedFeedForward::GatedFeedForward(const Scope& scope, const GatedConfig& config, int64_t experts)
    : function_(config.function) {
  scope.declare_constant("activation", {static_cast<float>(config.function)});
  const int64_t fused = config.up_name.empty() ? 2 : 1;
  for (int64_t expert = experts > 0 ? 0 : -1; expert < experts; ++expert) {
    const Scope own = expert < 0 ? scope : scope / expert;
    LinearOptions options{
        .split = {Divides::inner_width, false, fused}, .bias = config.bias, .expert = expert};
    gate_.emplace_back(own / config.gate_name, config.width, fused * config.inner, options);
    if (fused == 1) up_.emplace_back(own / config.up_name, config.width, config.inner, options);
    options.split = {Divides::inner_width, true};
    down_.emplace_back(own / config.down_name, config.inner, config.width, options);
  }
}

Var GatedFeedForward::grouped(Pass& pass, const Var& x, const ops::RowAssignment& rows,
                              Range networks) const {
  const auto apply = [&](std::span<const Linear> layers, const Var& input) {
    return Linear::grouped(pass, layers.subspan(networks.first, networks.count), input, rows);
  };
  const std::vector<Var> parts = up_.empty() ? ops::split_columns(pass.tape, apply(gate_, x), 2)
                                             : std::vector{apply(gate_, x), apply(up_, x)};
  return apply(down_, ops::activation(pass.tape, function_, parts[0], parts[1]));
}

MixtureOfExperts::MixtureOfExperts(const Scope& scope, const MixtureConfig& config)
    : router_(scope / config.router_name, config.expert.width, config.experts, {.is_router = true}),
      experts_(scope / config.experts_name, config.expert, config.experts),
      top_k_(config.top_k),
      renormalize_(config.renormalize) {
  scope.declare_constant("routing", {static_cast<float>(top_k_), renormalize_ ? 1.F : 0.F});
  const auto sites = [](const std::vector<Linear>& layers) {
    std::vector<const LinearSite*> result(layers.size());
    std::ranges::transform(layers, result.begin(), [](const Linear& layer) { return &layer.site(); });
    return result;
  };
  scope.set().mixtures.push_back({(scope / config.experts_name).path(), &router_.site(), top_k_,
                                  sites(experts_.gate_), sites(experts_.up_), sites(experts_.down_)});
}

Var MixtureOfExperts::operator()(Pass& pass, const Var& x) const {
  Tape& tape = pass.tape;
  const Var logits = router_(pass, x);
  pass.offer(router_.site().path, logits);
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
