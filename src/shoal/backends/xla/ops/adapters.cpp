#include "shoal/backends/xla/ops/columns.h"
#include "shoal/backends/xla/ops/lower.h"
#include "shoal/backends/xla/ops/quantized.h"

namespace shoal::xla {
namespace {

Value in_adapted_rows(Lowering& l, const op::AdapterRows& rows, Value adapted, Operand plain) {
  return rows.adapters ? where(column(equal(l.read(rows.adapters), rows.index)), adapted, plain) : adapted;
}

Value inverse_norms(Lowering& l, const op::Magnitudes& magnitudes) {
  const Value squares = l.read(magnitudes.squared_norms);
  return where(equal(squares, 0), 0, 1 / sqrt(squares));
}

Value without_bias(Lowering& l, Value x, const op::Magnitudes& magnitudes) {
  return magnitudes.bias ? x - l.read_f32(magnitudes.bias) : x;
}

}  // namespace

void lower(Lowering& l, const op::AddScaled& op) {
  const Value added = in_adapted_rows(l, op.rows, l.read_f32(op.b) * op.scale, 0);
  l.write(op.y, op.a ? l.read_f32(op.a) + added : added);
}

void lower(Lowering& l, const op::AddColumns& op) {
  const Value columns = in_adapted_rows(l, op.rows, l.read(op.columns), 0);
  l.add_to(op.y, spread_columns(l, columns, l.read(op.ids), op.y.columns()));
}

void lower(Lowering& l, const op::FindIds& op) {
  const Value ids = flat(l.read(op.ids));
  const Value places = flat(first_true(equal(column(ids), l.read(op.among))));
  l.write(op.y, where((places < op.among.size()) & (ids >= 0), places, -1));
}

void lower(Lowering& l, const op::SquaredNorms& op) {
  const Value a = l.read(op.lora.a);
  const Value change = einsum(op.transposed ? "or,ri->io" : "or,ri->oi", l.read(op.lora.b), a);
  const Value merged = to_f32(read_weight(l, op.weight, a, op.transposed)) + change * op.lora.scale;
  l.write(op.y, flat(sum(merged * merged, op.of_columns == op.transposed ? 1 : 0)));
}

void lower(Lowering& l, const op::Rescale& op) {
  const Value x = l.read_f32(op.x);
  const Value factors = l.read(op.magnitudes.wanted) * inverse_norms(l, op.magnitudes);
  const Value scaled = without_bias(l, x, op.magnitudes) * factors;
  l.write(op.y, in_adapted_rows(l, op.rows,
                                op.magnitudes.bias ? scaled + l.read_f32(op.magnitudes.bias) : scaled, x));
}

void lower(Lowering& l, const op::RescaleBackward& op) {
  const Value normed = l.read_f32(op.dy) * inverse_norms(l, op.magnitudes);
  l.write(op.dx, normed * l.read(op.magnitudes.wanted));
  if (op.dwanted)
    l.add_to(op.dwanted, flat(sum(normed * without_bias(l, l.read_f32(op.x), op.magnitudes), 0)));
}

}  // namespace shoal::xla
