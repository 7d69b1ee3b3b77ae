#include "shoal/nn/feed_forward.h"

#include <algorithm>

#include "shoal/ops/adapters.h"
#include "shoal/ops/basic.h"

namespace shoal::nn {

GatedFeedForward::GatedFeedForward(const Scope& scope, const GatedConfig& config, int64_t experts)
    : function_(config.function), clamp_(config.clamp), is_gated_(config.is_gated) {
  scope.declare_constant("activation", {static_cast<float>(config.function)});
  if (clamp_.limit > 0) scope.declare_constant("activation", {clamp_.limit, clamp_.sharpness});
  const Divides divides = config.is_split ? Divides::inner_width : Divides::nothing;
  const int64_t fused = is_gated_ && config.up_name.empty() ? 2 : 1;
  for (int64_t expert = experts > 0 ? 0 : -1; expert < experts; ++expert) {
    const Scope own = expert < 0 ? scope : scope / expert;
    LinearOptions options{.split = {divides, false, fused}, .bias = config.bias, .expert = expert};
    gate_.emplace_back(own / config.gate_name, config.width, fused * config.inner, options);
    if (is_gated_ && fused == 1) up_.emplace_back(own / config.up_name, config.width, config.inner, options);
    options.split = {divides, true};
    down_.emplace_back(own / config.down_name, config.inner, config.width, options);
  }
}

Var GatedFeedForward::grouped(Pass& pass, const Var& x, const ops::RowAssignment& rows,
                              Range networks) const {
  const auto apply = [&](std::span<const Linear> layers, const Var& input) {
    return Linear::grouped(pass, layers.subspan(networks.first, networks.count), input, rows);
  };
  if (!is_gated_) return apply(down_, ops::activation(pass.tape, function_, apply(gate_, x)));
  const std::vector<Var> parts = up_.empty() ? ops::split_columns(pass.tape, apply(gate_, x), 2)
                                             : std::vector{apply(gate_, x), apply(up_, x)};
  return apply(down_, ops::activation(pass.tape, function_, parts[0], parts[1], clamp_));
}

MixtureOfExperts::MixtureOfExperts(const Scope& scope, const MixtureConfig& config)
    : router_(scope / config.router_name, config.router_width > 0 ? config.router_width : config.expert.width,
              config.experts, {.bias = config.router_bias, .is_router = true}),
      experts_(scope / config.experts_name, config.expert, config.experts),
      bias_(config.bias_name.empty() ? nullptr : &scope.buffer(config.bias_name, config.experts, 0)),
      expert_scales_(config.expert_scales_name.empty()
                         ? nullptr
                         : &scope.vector(config.expert_scales_name, config.experts, 1)),
      config_(config) {
  scope.declare_constant("routing", {static_cast<float>(config.top_k), config.renormalize ? 1.F : 0.F});
  if (config.is_sigmoid) {
    scope.declare_constant("routing", {config.scale, static_cast<float>(config.groups.groups),
                                       static_cast<float>(config.groups.chosen_groups)});
  }
  const auto sites = [](const std::vector<Linear>& layers) {
    std::vector<const LinearSite*> result(layers.size());
    std::ranges::transform(layers, result.begin(), [](const Linear& layer) { return &layer.site(); });
    return result;
  };
  scope.set().mixtures.push_back({(scope / config.experts_name).path(), &router_.site(), config.top_k,
                                  sites(experts_.gate_), sites(experts_.up_), sites(experts_.down_)});
}

// Sigmoids that are made to sum to 1 are the softmax of their logarithms, -softplus(-logit).
ops::Routed MixtureOfExperts::route(Pass& pass, Var logits) const {
  Tape& tape = pass.tape;
  ops::Choosing choosing{config_.top_k, config_.renormalize, config_.groups};
  if (config_.is_sigmoid) {
    Var scores = ops::activation(tape, op::Nonlinearity::sigmoid, {logits.value});
    if (bias_ != nullptr) scores = ops::add_to_rows(tape, scores, {bias_->var.value});
    choosing.preference.scores = scores.value;
    const auto negated = [&](const Var& x) { return ops::add_scaled(tape, {}, x, -1, {}); };
    logits = negated(ops::activation(tape, op::Nonlinearity::softplus, negated(logits)));
  }
  return pass.hooks->route(pass, logits, choosing);
}

Var MixtureOfExperts::routed_by(Pass& pass, const Var& x, const Var& router_input) const {
  Tape& tape = pass.tape;
  const Var logits = router_(pass, router_input);
  pass.offer(router_.site().path, logits);
  ops::Routed routed = route(pass, logits);
  if (expert_scales_ != nullptr)
    routed.weights = ops::multiply(tape, routed.weights, ops::by_choice(tape, expert_scales_->var, routed));
  if (routed.statistics) pass.router_statistics.push_back(routed.statistics);

  const Tensor& sources = routed.routing.sources;
  ops::RowAssignment rows{.group_offsets = routed.routing.offsets};
  if (pass.batch.adapters)
    rows.adapters = ops::take_rows(tape, {pass.batch.adapters}, sources, DType::i32).value;
  const Var sorted = ops::take_rows(tape, x, sources, x.value.dtype());
  const auto run = [&](const Var& input, const ops::RowAssignment& assignment, Range which) {
    return experts_.grouped(pass, input, assignment, which);
  };
  const Var y = ops::combine(tape, pass.hooks->experts(pass, sorted, rows, run), routed);
  return config_.scale == 1 ? y : ops::add_scaled(tape, {}, y, config_.scale, {});
}

}  // namespace shoal::nn
