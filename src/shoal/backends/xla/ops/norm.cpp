#include "shoal/backends/xla/ops/lower.h"

namespace shoal::xla {
namespace {

Value row_mean(Value x) { return sum(x) * (1 / static_cast<double>(x.dim(-1))); }

// [tokens, heads, width]; the tokens keep a dimension of their own, and with it their sharding.
Value in_runs(Value x, int64_t width) { return reshape(to_f32(x), {x.rank() > 1 ? x.dim(0) : 1, -1, width}); }

struct Normalized {
  Normalized(Value x, float epsilon, bool centered) {
    if (centered) x = x - row_mean(x);
    inverse_deviation = unary("rsqrt", row_mean(x * x) + epsilon);
    unit = x * inverse_deviation;
  }

  Value unit, inverse_deviation;
};

}  // namespace

void lower(Lowering& l, const op::Norm& op) {
  const Normalized x(in_runs(l.read(op.x), op.weight.size()), op.epsilon, op.centered);
  const Value y = x.unit * l.read_f32(op.weight);
  l.write(op.y, op.bias ? y + l.read_f32(op.bias) : y);
}

void lower(Lowering& l, const op::NormBackward& op) {
  const Normalized x(in_runs(l.read(op.x), op.weight.size()), op.epsilon, op.centered);
  const Value dy = in_runs(l.read(op.dy), op.weight.size());
  const Value dunit = dy * l.read_f32(op.weight);
  Value dx = dunit - x.unit * row_mean(dunit * x.unit);
  if (op.centered) dx = dx - row_mean(dunit);
  l.write(op.dx, dx * x.inverse_deviation);
  if (op.dweight) l.add_to(op.dweight, sum(sum(dy * x.unit, 0), 1));
  if (op.dbias) l.add_to(op.dbias, sum(sum(dy, 0), 1));
}

}  // namespace shoal::xla
