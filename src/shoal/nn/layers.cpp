#include "shoal/nn/layers.h"

#include "shoal/base/hash.h"
#include "shoal/ops/basic.h"

namespace shoal::nn {
namespace {

Var var_of(const Parameter* parameter) { return parameter != nullptr ? parameter->var : Var{}; }

}  // namespace

Var Embedding::operator()(Pass& pass, const Tensor& ids) const {
  return ops::take_rows(pass.tape, table_->var, ids, DType::f32);
}

Linear::Linear(const Scope& scope, int64_t inputs, int64_t outputs, LinearOptions options) {
  using enum Parameter::Role;
  Parameter& weight = options.transposed ? scope.matrix(inputs, outputs, transposed)
                                         : scope.matrix(outputs, inputs, options.is_router ? exact : matrix);
  Parameter* bias = options.bias ? &scope.vector("bias", outputs, 0) : nullptr;
  site_ = &scope.set().linears.emplace_back(LinearSite{scope.path(), &weight, bias});
}

ops::LinearParameters Linear::parameters() const {
  const Var bias = site_->skips_bias ? Var{} : var_of(site_->bias);
  ops::LinearParameters result{{site_->weight->var.value, bias.value, site_->transposed()},
                               {site_->weight->var.accumulator(), bias.accumulator()}};
  for (const LoraParameters& adapter : site_->adapters) {
    result.weights.adapters.push_back({var_of(adapter.a).value, var_of(adapter.b).value, adapter.scale});
  }
  if (!site_->adapters.empty()) {
    result.grads.lora_a = var_of(site_->adapters[0].a).accumulator();
    result.grads.lora_b = var_of(site_->adapters[0].b).accumulator();
  }
  return result;
}

Var Linear::operator()(Pass& pass, const Var& x) const {
  return grouped(pass, {this, 1}, x, {.adapters = pass.batch.adapters});
}

Var Linear::grouped(Pass& pass, std::span<const Linear> layers, const Var& x,
                    const ops::RowAssignment& rows) {
  std::vector<ops::LinearParameters> groups;
  groups.reserve(layers.size());
  for (const Linear& layer : layers) groups.push_back(layer.parameters());
  return ops::linear(pass.tape, x, std::move(groups), rows,
                     layers[0].site_->is_router() ? DType::f32 : pass.precision);
}

Norm::Norm(const Scope& scope, Kind kind, int64_t width, float epsilon)
    : weight_(&scope.vector("weight", width, 1)),
      bias_(kind == Kind::layer ? &scope.vector("bias", width, 0) : nullptr),
      epsilon_(epsilon) {}

Var Norm::operator()(Pass& pass, const Var& x) const {
  return ops::norm(pass.tape, x, {weight_->var, var_of(bias_), epsilon_, bias_ != nullptr}, pass.precision);
}

Residual::Residual(const Scope& scope) : site_(checksum(scope.path())) {}

Var Residual::operator()(Pass& pass, const Var& stream, const Var& branch) const {
  if (pass.dropout == 0) return ops::add(pass.tape, stream, branch);
  return ops::add(pass.tape, stream,
                  ops::dropout(pass.tape, branch, pass.batch.token_keys, site_, pass.dropout));
}

}  // namespace shoal::nn
