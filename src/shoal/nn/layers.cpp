#include "shoal/nn/layers.h"

#include <algorithm>

#include "shoal/base/hash.h"
#include "shoal/ops/adapters.h"
#include "shoal/ops/basic.h"
#include "shoal/ops/collectives.h"

namespace shoal::nn {
namespace {

Var var_of(const Parameter* parameter) { return parameter != nullptr ? parameter->var : Var{}; }

ops::LinearParameters parameters_of(const LinearSite& site) {
  const Var bias = site.skips_bias ? Var{} : var_of(site.bias);
  ops::LinearParameters result{{site.weight->var.value, bias.value, site.transposed(), {}, site.is_router()},
                               {site.weight->var.accumulator(), bias.accumulator()}};
  for (const LoraParameters& adapter : site.adapters) {
    result.weights.adapters.push_back({var_of(adapter.a).value, var_of(adapter.b).value, adapter.scale});
  }
  if (!site.adapters.empty()) {
    result.grads.lora_a = var_of(site.adapters[0].a).accumulator();
    result.grads.lora_b = var_of(site.adapters[0].b).accumulator();
  }
  return result;
}

// Calls body(adapter, its rows) for each adapter that the rows may use.
template <class Body>
void for_each_adapter(const LinearSite& site, const Tensor& row_adapters, const Body& body) {
  for (int32_t index = 0; index < std::ssize(site.adapters) && (index == 0 || row_adapters); ++index)
    body(site.adapters[index], op::AdapterRows{row_adapters, index});
}

Tensor squared_norms_of(Backend& backend, const LinearSite& site, const LoraParameters& adapter) {
  if (adapter.squared_norms) return adapter.squared_norms;
  Tensor squares = backend.empty_like(adapter.magnitudes->var.value);
  backend.run(op::SquaredNorms{site.weight->var.value,
                               site.transposed(),
                               {adapter.a->var.value, adapter.b->var.value, adapter.scale},
                               site.is_embedding,
                               squares});
  if (site.summed_over.size() > 1) backend.run(op::AllReduce{site.summed_over, {squares}});
  if (!adapter.magnitudes->trains()) adapter.squared_norms = squares;
  return squares;
}

// DoRA, on the output of a layer with its low-rank change.
Var with_magnitudes(Tape& tape, const LinearSite& site, Var y, const Tensor& row_adapters) {
  for_each_adapter(site, row_adapters, [&](const LoraParameters& adapter, const op::AdapterRows& rows) {
    if (adapter.magnitudes == nullptr) return;
    y = ops::rescale(tape, y, adapter.magnitudes->var, squared_norms_of(tape.backend(), site, adapter),
                     site.skips_bias ? Tensor{} : var_of(site.bias).value, rows);
  });
  return y;
}

// How an adapter's rows differ from the table's. As an addition they need no writable copy of the table, and
// no gradient of its size.
struct RowChanges {
  RowChanges(Backend& backend, const LinearSite& site, const LoraParameters& adapter) {
    const Tensor& table = site.weight->var.value;
    std::vector<int32_t> own;
    own.reserve(adapter.tokens.size());
    for (const int32_t token : adapter.tokens) {
      const int64_t row = token - site.first_row;
      own.push_back(row >= 0 && row < table.rows() ? static_cast<int32_t>(row) : -1);
    }
    ids = backend.upload_ints(own);
    const Var& rows = adapter.rows->var;
    const Tensor replaced = backend.empty_like(rows.value);
    backend.run(op::TakeRows{table, ids, replaced});
    values = {backend.empty_like(rows.value), rows.grad};
    backend.run(op::AddScaled{.a = rows.value, .b = replaced, .scale = -1, .y = values.value});
  }

  Tensor ids;  // in this rank's part of the table; negative outside it
  Var values;
};

Var times(Tape& tape, const Var& x, const Var& matrix, bool transposed) {
  return ops::linear(tape, x, {{{.weight = matrix.value, .transposed = transposed}, {matrix.accumulator()}}},
                     {}, DType::f32);
}

ops::ExtraLogits extra_logits(Tape& tape, const LinearSite& site, const LoraParameters& adapter,
                              const Var& x) {
  if (adapter.rows == nullptr) return {};
  const RowChanges changes(tape.backend(), site, adapter);
  return {changes.ids, times(tape, x, changes.values, false)};
}

Var low_rank_logits(Tape& tape, const LinearSite& site, const Var& x, const Tensor& adapters) {
  return with_magnitudes(
      tape, site, ops::linear(tape, x, {parameters_of(site)}, {.adapters = adapters}, DType::f32), adapters);
}

// As in PEFT, only the adapter's part of the layer sees the dropout.
Var with_lora_dropout(Pass& pass, const LinearSite& site, const Var& x, DType dtype) {
  Tape& tape = pass.tape;
  const Var kept =
      ops::dropout(tape, x, pass.batch.token_keys, checksum(site.path), pass.lora_dropout, site.first_input);
  const ops::LinearParameters adapted = parameters_of(site);
  const ops::LinearParameters base{{adapted.weights.weight, adapted.weights.bias, adapted.weights.transposed},
                                   {adapted.grads.weight, adapted.grads.bias}};
  const auto through = [&](const Var& input, const ops::LinearParameters& layer) {
    return ops::linear(tape, input, {layer}, {}, dtype);
  };
  const LoraParameters& adapter = site.adapters[0];
  const Var y = through(x, base);
  if (adapter.magnitudes != nullptr) {
    const Var rest = ops::add_scaled(tape, y, through(kept, base), -1, {});
    return ops::add(tape, rest, with_magnitudes(tape, site, through(kept, adapted), {}));
  }
  const auto alone = [](const Var& matrix) {
    return ops::LinearParameters{{.weight = matrix.value}, {matrix.accumulator()}};
  };
  return ops::add_scaled(tape, y, through(through(kept, alone(adapter.a->var)), alone(adapter.b->var)),
                         adapter.scale, {});
}

// A rank's outputs among zeros: its term of the sum over the ranks, which then rounds nothing.
Var as_term(Tape& tape, const LinearSite& site, const Var& y) {
  const Range own = even_share(site.outputs(), site.gathered_over.size(), site.gathered_over.index());
  std::vector<Var> parts;
  const auto add_zeros = [&](int64_t count) {
    if (count > 0) parts.push_back({tape.backend().zeros(y.value.dtype(), {y.value.rows(), count})});
  };
  add_zeros(own.first);
  parts.push_back(y);
  add_zeros(site.outputs() - own.end());
  return ops::join_columns(tape, parts);
}

Var head_product(Backend& backend, const Var& x, const Parameter& weight, int64_t heads, Range rows,
                 bool transposed) {
  const Tensor& matrix = weight.var.value;
  const Tensor y =
      backend.empty(x.value.dtype(), {x.value.rows(), heads * (transposed ? matrix.columns() : rows.count)});
  backend.run(op::HeadLinear{x.value, matrix, heads, rows, transposed, y});
  return {y};
}

// Each head of x times the same matrix, in x's type.
Var each_head_times(Tape& tape, const Var& x, int64_t heads, const Var& matrix, bool transposed) {
  const Var rows = ops::reshaped(tape, x, {x.value.rows() * heads, x.value.columns() / heads});
  const Var y =
      ops::linear(tape, rows, {{{.weight = matrix.value, .transposed = transposed}}}, {}, x.value.dtype());
  return ops::reshaped(tape, y, {x.value.rows(), heads * y.value.columns()});
}

// with_magnitudes, where y has only those outputs of each head, which are its first or its last.
Var with_magnitudes_by_head(Pass& pass, const LinearSite& site, const Var& y, int64_t heads, Range outputs) {
  if (std::ranges::none_of(site.adapters, &LoraParameters::magnitudes)) return y;
  const int64_t others = site.weight->var.value.rows() / heads - outputs.count;
  const size_t own = outputs.first > 0 ? 1 : 0;
  std::vector<Var> parts(2, {pass.tape.backend().zeros(y.value.dtype(), {y.value.rows(), heads * others})});
  std::vector<int64_t> widths(2, others);
  parts[own] = y;
  widths[own] = outputs.count;
  const Var all =
      with_magnitudes(pass.tape, site, ops::join_columns(pass.tape, parts, heads), pass.batch.adapters);
  return ops::split_columns(pass.tape, all, widths, heads)[own];
}

}  // namespace

Embedding::Embedding(const Scope& scope, int64_t count, int64_t width, Parameter::Quantizing quantizing)
    : site_(&scope.set().tables.emplace_back(
          LinearSite{.path = scope.path(),
                     .weight = &scope.matrix(count, width, Parameter::Role::table),
                     .is_embedding = true})) {
  site_->weight->quantizing = quantizing;
}

Var Embedding::operator()(Pass& pass, const Tensor& ids) const {
  Tape& tape = pass.tape;
  Var y = ops::take_rows(tape, site_->weight->var, ids, DType::f32);
  for_each_adapter(
      *site_, pass.batch.adapters, [&](const LoraParameters& adapter, const op::AdapterRows& rows) {
        if (adapter.a != nullptr) {
          const Var low_rank = ops::take_rows(tape, adapter.b->var, ids, adapter.b->var.value.dtype());
          y = ops::add_scaled(tape, y, times(tape, low_rank, adapter.a->var, true), adapter.scale, rows);
        }
        if (adapter.rows != nullptr) {
          const RowChanges changes(tape.backend(), *site_, adapter);
          const Tensor places = tape.backend().empty(DType::i32, {ids.size()});
          tape.backend().run(op::FindIds{ids, changes.ids, places});
          y = ops::add_scaled(tape, y, ops::take_rows(tape, changes.values, places, DType::f32), 1, rows);
        }
      });
  return with_magnitudes(tape, *site_, y, pass.batch.adapters);
}

Head::Head(const Scope& scope, Parameter& table, float cap)
    : site_(&scope.set().tables.emplace_back(LinearSite{scope.path(), &table})), cap_(cap) {
  if (cap > 0) scope.declare_constant("logit cap", {cap});
}

Tensor Head::logits(Pass& pass, const Var& x, const Tensor& adapters) const {
  Tensor y = low_rank_logits(pass.tape, *site_, x, adapters).value;
  for_each_adapter(*site_, adapters, [&](const LoraParameters& adapter, const op::AdapterRows& rows) {
    const ops::ExtraLogits extra = extra_logits(pass.tape, *site_, adapter, x);
    if (extra.ids) pass.tape.backend().run(op::AddColumns{extra.values.value, extra.ids, rows, y});
  });
  if (cap_ == 0) return y;
  const Var squashed =
      ops::activation(pass.tape, op::Nonlinearity::tanh, ops::add_scaled(pass.tape, {}, {y}, 1 / cap_, {}));
  return ops::add_scaled(pass.tape, {}, squashed, cap_, {}).value;
}

// Only a low-rank change to the head needs all of a pass's logits at once.
Head::Inputs Head::inputs_of_loss(Tape& tape, const Var& x) const {
  if (!has_adapters()) return {x, site_->weight->var};
  const ops::ExtraLogits extra = extra_logits(tape, *site_, site_->adapters[0], x);
  if (site_->adapters[0].a == nullptr) return {x, site_->weight->var, extra};
  return {low_rank_logits(tape, *site_, x, {}), {}, extra};
}

ops::TokenScores Head::loss(Pass& pass, const Var& x, const Tensor& token_weights, const Group& group) const {
  const Inputs in = inputs_of_loss(pass.tape, x);
  return ops::head_loss(pass.tape, in.x, in.weight, pass.batch.targets, token_weights, group,
                        site_->first_row, in.extra, cap_, pass.scoring);
}

op::Logits Head::as_teacher(Pass& pass, const Var& x) const {
  const Inputs in = inputs_of_loss(pass.tape, x);
  return {in.x.value, in.weight.value, in.extra.ids, in.extra.values.value, cap_};
}

Linear::Linear(const Scope& scope, int64_t inputs, int64_t outputs, LinearOptions options) {
  using enum Parameter::Role;
  Parameter& weight = options.transposed ? scope.matrix(inputs, outputs, transposed)
                                         : scope.matrix(outputs, inputs, options.is_router ? exact : matrix);
  if (options.is_read_by_head) weight.quantizing = Parameter::Quantizing::never;
  Parameter* bias = options.bias ? &scope.vector("bias", outputs, 0) : nullptr;
  site_ = &scope.set().linears.emplace_back(
      LinearSite{scope.path(), &weight, bias, options.split, options.expert});
}

Var Linear::operator()(Pass& pass, const Var& x) const {
  return grouped(pass, {this, 1}, x, {.adapters = pass.batch.adapters});
}

Var Linear::by_head(Pass& pass, const Var& x, int64_t heads, Range outputs) const {
  Backend& backend = pass.tape.backend();
  Var y = head_product(backend, x, *site_->weight, heads, outputs, false);
  for_each_adapter(
      *site_, pass.batch.adapters, [&](const LoraParameters& adapter, const op::AdapterRows& rows) {
        if (adapter.a == nullptr) return;
        const Var low_rank = each_head_times(pass.tape, x, heads, adapter.a->var, false);
        y = ops::add_scaled(pass.tape, y, head_product(backend, low_rank, *adapter.b, heads, outputs, false),
                            adapter.scale, rows);
      });
  return with_magnitudes_by_head(pass, *site_, y, heads, outputs);
}

Var Linear::to_inputs_by_head(Pass& pass, const Var& x, int64_t heads, Range outputs) const {
  Backend& backend = pass.tape.backend();
  const Var scaled = with_magnitudes_by_head(pass, *site_, x, heads, outputs);
  Var y = head_product(backend, scaled, *site_->weight, heads, outputs, true);
  for_each_adapter(
      *site_, pass.batch.adapters, [&](const LoraParameters& adapter, const op::AdapterRows& rows) {
        if (adapter.a == nullptr) return;
        const Var low_rank = head_product(backend, scaled, *adapter.b, heads, outputs, true);
        y = ops::add_scaled(pass.tape, y, each_head_times(pass.tape, low_rank, heads, adapter.a->var, true),
                            adapter.scale, rows);
      });
  return y;
}

Var Linear::grouped(Pass& pass, std::span<const Linear> layers, const Var& x,
                    const ops::RowAssignment& rows) {
  const LinearSite& first = *layers[0].site_;
  const DType dtype = first.is_router() ? DType::f32 : pass.precision;
  const auto product = [&](const Var& inputs) {
    if (pass.lora_dropout > 0 && first.expert < 0 && !first.adapters.empty() &&
        first.adapters[0].a != nullptr)
      return with_lora_dropout(pass, first, inputs, dtype);
    std::vector<ops::LinearParameters> groups;
    groups.reserve(layers.size());
    for (const Linear& layer : layers) groups.push_back(parameters_of(*layer.site_));
    const Var y = ops::linear(pass.tape, inputs, std::move(groups), rows, dtype);
    return with_magnitudes(pass.tape, first, y, rows.adapters);  // experts have none
  };
  if (first.input_shares.empty()) return product(x);
  return as_term(pass.tape, first,
                 product(ops::gather_columns(pass.tape, first.gathered_over, x, first.input_shares)));
}

Norm::Norm(const Scope& scope, Kind kind, int64_t width, float epsilon)
    : weight_(&scope.vector("weight", width, kind == Kind::rms_around_one ? 0 : 1)),
      bias_(kind == Kind::layer ? &scope.vector("bias", width, 0) : nullptr),
      epsilon_(epsilon),
      kind_(kind) {
  scope.declare_constant("norm epsilon", {epsilon});
}

Var Norm::operator()(Pass& pass, const Var& x) const {
  Var weight = weight_->var;
  if (kind_ == Kind::rms_around_one)
    weight.value = ops::add(pass.tape, ops::filled(pass.tape, weight.value.shape(), 1), {weight.value}).value;
  return ops::norm(pass.tape, x, {weight, var_of(bias_), epsilon_, kind_ == Kind::layer}, pass.precision);
}

Var unweighted_norm(Pass& pass, const Var& x, int64_t width, float epsilon, float scale) {
  return ops::norm(pass.tape, x, {.weight = ops::filled(pass.tape, {width}, scale), .epsilon = epsilon},
                   pass.precision);
}

Layer scaled(const Scope& scope, Layer layer, float factor) {
  if (factor == 1) return layer;
  scope.declare_constant("multipliers", {factor});
  return [layer = std::move(layer), factor](Pass& pass, const Var& x) {
    return ops::add_scaled(pass.tape, {}, layer(pass, x), factor, {});
  };
}

Residual::Residual(const Scope& scope, float scale) : site_(checksum(scope.path())), scale_(scale) {
  scope.declare_constant("multipliers", {scale});
}

Var Residual::operator()(Pass& pass, const Var& stream, const Var& branch) const {
  const Var kept = pass.dropout == 0
                       ? branch
                       : ops::dropout(pass.tape, branch, pass.batch.token_keys, site_, pass.dropout);
  return scale_ == 1 ? ops::add(pass.tape, stream, kept)
                     : ops::add_scaled(pass.tape, stream, kept, scale_, {});
}

}  // namespace shoal::nn
