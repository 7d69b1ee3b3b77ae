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
  // A pair lies along the axis that is `across` from the end.
  const int64_t across = op.interleaved ? -1 : -2;
  const auto by_pair = [&](int64_t size) {
    return op.interleaved ? Shape{tokens, -1, half, size} : Shape{tokens, -1, size, half};
  };
  const Value cos = reshape(slice(l.read(op.table), 1, 0, half), by_pair(1));
  const Value sin = reshape(slice(l.read(op.table), 1, half, half), by_pair(1)) * (op.inverse ? -1 : 1);
  const Value x = reshape(l.read_f32(op.x), by_pair(2));
  const Value first = slice(x, across, 0, 1);
  const Value second = slice(x, across, 1, 1);
  l.write(op.y, concatenate({first * cos - second * sin, second * cos + first * sin}, across));
}

}  // namespace shoal::xla
