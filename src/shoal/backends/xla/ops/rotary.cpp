#include "shoal/backends/xla/ops/lower.h"

namespace shoal::xla {

void lower(Lowering& l, const op::RotaryTable& op) {
  const Value angles = column(l.read_f32(op.positions)) * l.read(op.frequencies);
  const Value table = concatenate({unary("cosine", angles), unary("sine", angles)}, 1) * op.scale;
  // The barrier keeps the compiler from computing the sines again in every head of every layer.
  l.write(op.table, barrier({l.by_token(table)})[0]);
}

void lower(Lowering& l, const op::Rotary& op) {
  const int64_t tokens = op.x.rows();
  const int64_t half = op.table.columns() / 2;
  const Value table = reshape(l.read(op.table), {tokens, 1, 2 * half});
  const Value cos = slice(table, -1, 0, half);
  const Value sin = slice(table, -1, half, half) * (op.inverse ? -1 : 1);
  const Value x = reshape(l.read_f32(op.x), {tokens, -1, 2 * half});
  const Value first = slice(x, -1, 0, half);
  const Value second = slice(x, -1, half, half);
  l.write(op.y, concatenate({first * cos - second * sin, second * cos + first * sin}, -1));
}

}  // namespace shoal::xla
