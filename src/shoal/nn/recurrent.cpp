#include "shoal/nn/recurrent.h"

#include <cmath>

#include "shoal/ops/basic.h"

namespace shoal::nn {

Recurrence::Recurrence(const Scope& scope, const std::string& conv_name, const RecurrentConfig& config)
    : layer_(std::ssize(scope.set().attentions)),
      key_dim_(config.key_dim),
      weight_(&(scope / conv_name)
                   .array("weight", {config.channels, 1, config.taps}, 0,
                          static_cast<float>(1 / std::sqrt(3 * config.taps)))) {
  scope.set().attentions.push_back(
      {.path = scope.path(),
       .heads = 1,
       .kv_heads = 1,
       .state_sizes = {(config.taps - 1) * config.channels, config.key_dim * config.values()}});
  if (config.conv_bias) bias_ = &(scope / conv_name).vector("bias", config.channels, 0);
  if (config.heads == 0) return;
  scope.declare_constant("heads", {static_cast<float>(config.key_dim)});
  // Fresh heads remember for about ten to a thousand tokens.
  step_bias_ = &scope.array("dt_bias", {config.heads}, -4.6F, 1);
  log_rates_ = &scope.array("A_log", {config.heads}, 0, 0.5F);
}

op::CarriedState Recurrence::carried(const Pass& pass, int which) const {
  if (pass.cache == nullptr) return {};
  return {pass.cache->state_pool(layer_, which), pass.carried.loads, pass.carried.stores};
}

Var Recurrence::convolve(Pass& pass, const Var& x) const {
  return ops::causal_conv(pass.tape, x, weight_->var, bias_ != nullptr ? bias_->var : Var{},
                          pass.batch.tree(), carried(pass, 0));
}

Var Recurrence::time_steps(Pass& pass, const Var& x) const {
  return ops::activation(pass.tape, op::Nonlinearity::softplus,
                         ops::add_to_rows(pass.tape, x, step_bias_->var));
}

Var Recurrence::scan(Pass& pass, ops::ScanInputs in, bool corrects) const {
  in.rates =
      ops::multiply(pass.tape, in.rates, ops::activation(pass.tape, op::Nonlinearity::exp, log_rates_->var));
  return ops::scan(pass.tape, in, pass.batch.tree(), {key_dim_, corrects}, carried(pass, 1));
}

Layer mamba2(const Scope& scope, int64_t width, RecurrentConfig config, bool bias, float epsilon) {
  config.channels = config.values() + 2 * config.keys();
  const Linear in(scope / "in_proj", width, config.values() + config.channels + config.heads, {.bias = bias});
  const Recurrence recurrence(scope, "conv1d", config);
  const Parameter* skip = &scope.vector("D", config.heads, 1);
  const Parameter* norm = &(scope / "norm").vector("weight", config.values(), 1);
  const Linear out(scope / "out_proj", config.values(), width, {.bias = bias});
  return [=](Pass& pass, const Var& x) {
    Tape& tape = pass.tape;
    const auto projected =
        ops::split_columns(tape, in(pass, x), {config.values(), config.channels, config.heads});
    const Var mixed = ops::activation(tape, op::Nonlinearity::silu, recurrence.convolve(pass, projected[1]));
    const auto vkq = ops::split_columns(tape, mixed, {config.values(), config.keys(), config.keys()});
    const Var steps = recurrence.time_steps(pass, projected[2]);
    Var y = recurrence.scan(pass, {vkq[2], vkq[1], vkq[0], steps, steps}, false);
    y = ops::add(tape, y, ops::multiply(tape, vkq[0], skip->var));
    y = ops::activation(tape, op::Nonlinearity::silu, projected[0], y);
    return out(pass,
               ops::multiply(tape, unweighted_norm(pass, y, config.values() / config.key_heads, epsilon),
                             norm->var));
  };
}

}  // namespace shoal::nn
