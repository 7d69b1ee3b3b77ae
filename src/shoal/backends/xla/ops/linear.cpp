#include "shoal/backends/xla/ops/grouped.h"
#include "shoal/backends/xla/ops/lower.h"
#include "shoal/backends/xla/ops/quantized.h"

namespace shoal::xla {
namespace {

// The products of one layer, whose matrices are stacks if it has groups.
class LayerProducts {
 public:
  LayerProducts(Lowering& l, const Tensor& offsets) : l_(l), offsets_(offsets ? l.read(offsets) : Value{}) {}

  // x times the matrix, summed over its first dimension (0) or its second (1).
  Value times(Value x, const Tensor& matrix, int summed, Type result = Type::f32,
              bool transposed = false) const {
    const MatrixAxes axes = axes_of(matrix);
    if (offsets_)
      return grouped_product(l_, offsets_, x, stack_of(matrix, x, transposed), axes, summed, result);
    const bool widens = is_quantized(matrix.dtype()) && l_.is_accelerator() && summed == 1 && !transposed;
    if (widens && x.dim(0) > 1 && !l_.is_partitioned()) return in_pieces(x, matrix, result);
    const Value gathered = l_.constrain(read_weight(l_, matrix, x, transposed), {axes[0], axes[1]});
    // The compiler fuses the widening into a sum, but would write the matrix out for a product.
    if (widens && x.dim(0) == 1) return to(reshape(sum(to_f32(gathered) * to_f32(x)), {1, -1}), result);
    return l_.by_token(einsum(summed == 0 ? "ta,ab->tb" : "tb,ab->ta", x, gathered, result),
                       axes[1 - summed]);
  }

  void add_outer(const Tensor& gradient, Value left, Value right) const {
    if (!gradient) return;
    const MatrixAxes axes = axes_of(gradient);
    const Axes tokens = l_.axes_for_tokens(left.dim(0));
    if (offsets_) {
      const Spec summed = l_.summed_spec(gradient, {{Axis::expert}, axes[0], axes[1]}, tokens);
      l_.add_to(gradient, grouped_outer(l_, offsets_, left, right, axes, summed));
      return;
    }
    // Left to itself, the compiler may sum all the whole gradients at once before it cuts them up.
    const Spec summed = l_.summed_spec(gradient, {axes[0], axes[1]}, tokens);
    const Body outer = [&](const Values& in) {
      return Values{l_.sum_gradient(einsum("ta,tb->ab", in[0], in[1]), tokens, summed, left.type())};
    };
    l_.add_to(gradient,
              l_.per_device({{left, {tokens, axes[0]}}, {right, {tokens, axes[1]}}}, {summed}, outer)[0]);
  }

  // Among groups, a bias is a matrix for an input of 1.
  Value plus_bias(Value y, const Tensor& bias) const {
    const Value values = l_.read_f32(bias);
    return y + (offsets_ ? grouped_product(l_, offsets_, ones_for(y), {column(values)}, {}, 1, Type::f32)
                         : values);
  }

  void add_bias_gradient(const Tensor& gradient, Value dy) const {
    if (!gradient) return;
    l_.add_to(gradient, offsets_ ? grouped_outer(l_, offsets_, dy, ones_for(dy), {}, {{Axis::expert}})
                                 : sum(to_f32(dy), 0));
  }

 private:
  MatrixAxes axes_of(const Tensor& matrix) const {
    const size_t first = offsets_ ? 1 : 0;
    return {l_.model_on(matrix, first, matrix.shape()[first]),
            l_.model_on(matrix, first + 1, matrix.columns())};
  }

  // A head may be a third of a model, so a large matrix is never widened whole.
  Value in_pieces(Value x, const Tensor& matrix, Type result) const {
    const Value stored = l_.read(matrix);
    const int64_t outputs = stored.dim(0);
    const int64_t piece = pieces_in(pieces_in(outputs, pieces_in(matrix.size(), 1 << 26)), 128) * 128;
    Values parts;
    for (int64_t first = 0; first < outputs; first += piece) {
      const Value rows = slice(l_.waiting_for(stored, parts.empty() ? x : parts.back()), 0, first,
                               std::min(piece, outputs - first));
      parts.push_back(einsum("tb,ab->ta", x, widened(l_, rows, matrix.dtype(), x.dim(1), x.type()), result));
    }
    return parts.size() == 1 ? parts[0] : concatenate(parts, 1);
  }

  // Quantised experts are widened as their tokens come, unless a device's share would cut a block of weights.
  MatrixStack stack_of(const Tensor& stack, Value x, bool transposed) const {
    const int64_t ways = l_.mesh().ways(axes_of(stack)[1]);
    const int64_t inputs = stack.columns() / ways;
    if (!is_quantized(stack.dtype()) || transposed ||
        (ways > 1 && inputs % quantized_run(stack.dtype()) != 0))
      return {read_weight(l_, stack, x, transposed)};
    return {read_stored(l_, stack, x),
            {stack.shape()[1], stack.columns()},
            [&l = l_, dtype = stack.dtype(), inputs, x](Value some) {
              return widened(l, some, dtype, inputs, x.type());
            }};
  }

  Value ones_for(Value rows) const { return full(l_, rows.type(), {rows.dim(0), 1}, 1); }

  Lowering& l_;
  Value offsets_;
};

// On an accelerator each term goes through memory, so it is rounded as the sum will be.
Type type_of_terms(const Lowering& l, const Tensor& total, bool has_one_term) {
  return has_one_term || l.is_accelerator() ? type_of(total.dtype()) : Type::f32;
}

bool has_adapter(const op::LinearWeights& weights, size_t index) {
  return index < weights.adapters.size() && weights.adapters[index].a;
}

}  // namespace

void lower(Lowering& l, const op::Linear& op) {
  if (op.x.rows() == 0) return;
  const LayerProducts layer(l, op.group_offsets);
  const op::LinearWeights& weights = op.groups.front();
  const Value x = l.read(op.x);
  const bool has_one_term = !weights.bias && weights.adapters.empty();
  const Type terms = type_of_terms(l, op.y, has_one_term);
  Value y = layer.times(x, weights.weight, weights.transposed ? 0 : 1, terms, weights.transposed);
  if (weights.bias) y = to(layer.plus_bias(to_f32(y), weights.bias), terms);
  for (size_t i = 0; i < (op.row_adapters ? weights.adapters.size() : 1); ++i) {
    if (!has_adapter(weights, i)) continue;
    const op::Lora& lora = weights.adapters[i];
    const Value low_rank = to(layer.times(x, lora.a, 1) * lora.scale, x.type());
    if (i == 0) l.write(op.low_rank, low_rank);
    const Value adapted = y + layer.times(low_rank, lora.b, 1, terms);
    y = op.row_adapters ? where(column(equal(l.read(op.row_adapters), i)), adapted, y) : adapted;
  }
  // Otherwise the compiler keeps the terms for the backward pass, and adds them again there.
  l.write(op.y, l.is_accelerator() && !weights.adapters.empty() ? barrier({y})[0] : y);
}

void lower(Lowering& l, const op::LinearBackward& op) {
  if (op.dy.rows() == 0) return;
  const LayerProducts layer(l, op.group_offsets);
  const op::LinearWeights& weights = op.groups.front();
  const op::LinearGrads& grads = op.dgroups.front();
  const Value x = op.x ? l.read(op.x) : Value{};
  const Value dy = l.read(op.dy);

  // The gradient passes through the rank, so no full weight gradient is ever formed for an adapter.
  Value through_adapter;
  if (has_adapter(weights, 0)) {
    const op::Lora& lora = weights.adapters.front();
    const Value low_rank = l.read(op.low_rank);
    const Value dlow_rank = to(layer.times(dy, lora.b, 0) * lora.scale, low_rank.type());
    layer.add_outer(grads.lora_b, dy, low_rank);
    layer.add_outer(grads.lora_a, dlow_rank, x);
    if (op.dx.tensor)
      through_adapter = layer.times(dlow_rank, lora.a, 0, type_of_terms(l, op.dx.tensor, false));
  }
  if (op.dx.tensor) {
    const bool has_one_term = !through_adapter && !op.dx.accumulate;
    const Value dx = layer.times(dy, weights.weight, weights.transposed ? 1 : 0,
                                 type_of_terms(l, op.dx.tensor, has_one_term), weights.transposed);
    l.write(op.dx, through_adapter ? dx + through_adapter : dx);
  }
  layer.add_outer(grads.weight, weights.transposed ? x : dy, weights.transposed ? dy : x);
  layer.add_bias_gradient(grads.bias, dy);
}

void lower(Lowering& l, const op::HeadLinear& op) {
  const Value x = reshape(l.read(op.x), {op.x.rows(), op.heads, -1});
  const Value by_head = reshape(read_weight(l, op.weight, x), {op.heads, -1, op.weight.columns()});
  l.write(op.y, einsum(op.transposed ? "thr,hrd->thd" : "thd,hrd->thr", x,
                       slice(by_head, 1, op.rows.first, op.rows.count)));
}

}  // namespace shoal::xla
