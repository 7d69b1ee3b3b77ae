#include "shoal/nn/attention.h"

#include <cmath>

#include "shoal/ops/basic.h"

namespace shoal::nn {
namespace {

Tensor upload_frequencies(Pass& pass, const RotaryConfig& rotary) {
  Backend& backend = pass.tape.backend();
  if (rotary.long_frequencies.empty()) return backend.upload_floats(rotary.frequencies);
  std::vector<float> each;
  for (const TokenPlace& place : pass.batch.places) {
    const std::vector<float>& own =
        place.length > rotary.short_length ? rotary.long_frequencies : rotary.frequencies;
    each.insert(each.end(), own.begin(), own.end());
  }
  return backend.upload_floats(each, {std::ssize(pass.batch.places), std::ssize(rotary.frequencies)});
}

Var grown(Pass& pass, const QueryGrowth& growth, const Var& q) {
  Tensor& factors = pass.by_position[&growth];
  if (!factors) {
    std::vector<float> each;
    each.reserve(pass.batch.places.size());
    for (const TokenPlace& place : pass.batch.places)
      each.push_back(
          static_cast<float>(1 + growth.rate * std::log1p(std::floor(place.position / growth.period))));
    factors = pass.tape.backend().upload_floats(each, {std::ssize(each), 1});
  }
  return ops::multiply(pass.tape, q, {factors});
}

}  // namespace

void declare_rotary(const Scope& scope, const RotaryConfig* rotary) {
  scope.declare_constant("rope", rotary != nullptr ? rotary->frequencies : std::vector<float>{});
  if (rotary == nullptr) return;
  scope.declare_constant("rope", {rotary->scale});
  if (rotary->interleaved) scope.declare_constant("rope", {});
  if (!rotary->long_frequencies.empty()) scope.declare_constant("long rope", rotary->long_frequencies);
}

Var rotated(Pass& pass, const RotaryConfig& rotary, const Var& x, int64_t head_dim) {
  Tensor& table = pass.by_position[&rotary];
  if (!table) {
    Backend& backend = pass.tape.backend();
    const Tensor frequencies = upload_frequencies(pass, rotary);
    table = backend.empty(DType::f32, {pass.batch.positions.size(), 2 * frequencies.columns()});
    backend.run(op::RotaryTable{pass.batch.positions, frequencies, rotary.scale, table});
  }
  const int64_t rest = head_dim - table.columns();
  if (rest == 0) return ops::rotary(pass.tape, x, table, rotary.interleaved);
  const int64_t heads = x.value.columns() / head_dim;
  const std::vector<Var> parts = ops::split_columns(pass.tape, x, {table.columns(), rest}, heads);
  return ops::join_columns(pass.tape, {ops::rotary(pass.tape, parts[0], table, rotary.interleaved), parts[1]},
                           heads);
}

Attention::Attention(const Scope& scope, const AttentionConfig& config)
    : layer_(config.lender.value_or(std::ssize(scope.set().attentions))),
      spec_{config.head_dim, config.scale, config.window, config.cap},
      rotary_(config.rotary),
      growth_(config.growth) {
  scope.set().attentions.push_back({.path = scope.path(),
                                    .heads = config.heads,
                                    .kv_heads = config.kv_heads,
                                    .head_dim = config.head_dim,
                                    .window = config.window,
                                    .lender = config.lender});
  scope.declare_constant("heads", {static_cast<float>(config.head_dim)});
  scope.declare_constant("attention scale", {config.scale});
  scope.declare_constant("sliding windows", {static_cast<float>(config.window)});
  declare_rotary(scope, rotary_.get());
  if (growth_)
    scope.declare_constant("query growth",
                           {static_cast<float>(growth_->rate), static_cast<float>(growth_->period)});
  if (config.cap > 0) scope.declare_constant("attention cap", {config.cap});
  if (!config.has_sinks) return;
  Parameter& sinks = scope.vector("sinks", config.heads, 0);
  sinks.split = {Divides::query_heads};
  sinks_ = &sinks;
}

Var Attention::operator()(Pass& pass, Var q, Var k, const Var& v) const {
  if (rotary_) {
    q = rotated(pass, *rotary_, q, spec_.head_dim);
    k = rotated(pass, *rotary_, k, spec_.head_dim);
  }
  if (growth_) q = grown(pass, *growth_, q);
  Var sinks;
  if (sinks_ != nullptr)
    sinks = ops::multiply(pass.tape, ops::filled(pass.tape, {q.value.rows(), sinks_->var.value.size()}, 1),
                          sinks_->var);
  return pass.hooks->attend(pass, layer_, spec_, {q, k, v, sinks});
}

void declare_stateless(const Scope& scope) { scope.set().attentions.push_back({scope.path()}); }

}  // namespace shoal::nn
