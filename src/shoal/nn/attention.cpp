#include "shoal/nn/attention.h"

#include "shoal/ops/attention.h"

namespace shoal::nn {

Attention::Attention(const Scope& scope, const AttentionConfig& config)
    : layer_(std::ssize(scope.set().attentions)),
      spec_{config.head_dim, config.scale, config.window},
      rotary_(config.rotary) {
  scope.set().attentions.push_back(
      {scope.path(), config.heads, config.kv_heads, config.head_dim, config.window});
  scope.declare_constant("heads", {static_cast<float>(config.head_dim)});
  scope.declare_constant("attention scale", {config.scale});
  scope.declare_constant("sliding windows", {static_cast<float>(config.window)});
  scope.declare_constant("rope", rotary_ ? rotary_->frequencies : std::vector<float>{});
  if (rotary_) scope.declare_constant("rope", {rotary_->scale});
}

Var Attention::rotated(Pass& pass, const Var& x) const {
  if (!rotary_) return x;
  Tensor& table = pass.rotary_tables[rotary_.get()];
  if (!table) {
    Backend& backend = pass.tape.backend();
    const Tensor frequencies = backend.upload_floats(rotary_->frequencies);
    table = backend.empty(DType::f32, {pass.batch.positions.size(), 2 * frequencies.size()});
    backend.run(op::RotaryTable{pass.batch.positions, frequencies, rotary_->scale, table});
  }
  return ops::rotary(pass.tape, x, table);
}

Var Attention::operator()(Pass& pass, Var q, Var k, const Var& v) const {
  q = rotated(pass, q);
  k = rotated(pass, k);
  return pass.hooks->attend(pass, layer_, spec_, q, k, v);
}

}  // namespace shoal::nn
