#include "shoal/nn/attention.h"

#include "shoal/ops/attention.h"
#include "shoal/ops/basic.h"

namespace shoal::nn {

Attention::Attention(const Scope& scope, const AttentionConfig& config)
    : layer_(config.lender.value_or(std::ssize(scope.set().attentions))),
      spec_{config.head_dim, config.scale, config.window},
      rotary_(config.rotary),
      query_scales_(config.query_scales) {
  scope.set().attentions.push_back({scope.path(),
                                    config.heads,
                                    config.kv_heads,
                                    config.head_dim,
                                    config.window,
                                    {},
                                    config.lender.has_value()});
  scope.declare_constant("heads", {static_cast<float>(config.head_dim)});
  scope.declare_constant("attention scale", {config.scale});
  scope.declare_constant("sliding windows", {static_cast<float>(config.window)});
  scope.declare_constant("rope", rotary_ ? rotary_->frequencies : std::vector<float>{});
  if (query_scales_) scope.declare_constant("attention scale", {query_scales_->back()});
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
  const int64_t rest = spec_.head_dim - table.columns();
  if (rest == 0) return ops::rotary(pass.tape, x, table);
  const int64_t heads = x.value.columns() / spec_.head_dim;
  const std::vector<Var> parts = ops::split_columns(pass.tape, x, {table.columns(), rest}, heads);
  return ops::join_columns(pass.tape, {ops::rotary(pass.tape, parts[0], table), parts[1]}, heads);
}

Var Attention::operator()(Pass& pass, Var q, Var k, const Var& v) const {
  q = rotated(pass, q);
  k = rotated(pass, k);
  if (query_scales_) {
    Tensor& scales = pass.rotary_tables[query_scales_.get()];
    if (!scales) {
      const Tensor all = pass.tape.backend().upload_floats(*query_scales_, {std::ssize(*query_scales_), 1});
      scales = ops::take_rows(pass.tape, {all}, pass.batch.positions, DType::f32).value;
    }
    q = ops::multiply(pass.tape, q, {scales});
  }
  return pass.hooks->attend(pass, layer_, spec_, q, k, v);
}

}  // namespace shoal::nn
