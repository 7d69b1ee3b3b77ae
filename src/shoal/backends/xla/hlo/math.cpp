#include "shoal/backends/xla/hlo/math.h"

#include <fmt/format.h>

#include <bit>

#include "shoal/base/error.h"

namespace shoal::xla {
namespace {

// Floats are written as their bits, which is exact and covers infinities.
std::string literal_text(Type type, double number) {
  if (type == Type::pred) return number != 0 ? "true" : "false";
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(number));
  if (type == Type::f32) return fmt::format("0x{:08X}", bits);
  if (type == Type::bf16) return fmt::format("0x{:04X}", (bits + 0x8000) >> 16);
  return std::to_string(static_cast<int64_t>(number));
}

Value scalar_constant(Builder& builder, Type type, std::string_view literal) {
  const ArrayType scalar{type};
  return builder.emit("constant", {}, scalar,
                      fmt::format("value = dense<{}> : {}", literal, text_of(scalar)));
}

Shape common_dims(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return common_dims(b, a);
  Shape dims = a;
  for (size_t i = 0, at = a.size() - b.size(); i < b.size(); ++i, ++at) {
    if (dims[at] == 1) dims[at] = b[i];
    if (b[i] != 1 && b[i] != dims[at]) fail("xla: {} and {} do not broadcast", to_string(a), to_string(b));
  }
  return dims;
}

Values matched(Operand a, Operand b, const Shape& at_least = {}) {
  const Value known = a.value ? a.value : b.value;
  const Value left = a.as(known.builder(), known.type());
  const Value right = b.as(known.builder(), known.type());
  const Shape dims = common_dims(common_dims(left.dims(), right.dims()), at_least);
  return {broadcast(left, dims), broadcast(right, dims)};
}

}  // namespace

Value Operand::as(Builder& builder, Type type) const {
  return value ? value : full(builder, type, {}, number);
}

Value full(Builder& builder, Type type, const Shape& dims, double number) {
  return broadcast(scalar_constant(builder, type, literal_text(type, number)), dims);
}

Value full_like(Value like, double number) { return full(like.builder(), like.type(), like.dims(), number); }

Value bits64(Builder& builder, uint64_t bits) {
  return scalar_constant(builder, Type::u64, std::to_string(bits));
}

Value iota(Builder& builder, const Shape& dims, int64_t axis, Type type) {
  return builder.emit("iota", {}, {type, dims}, fmt::format("iota_dimension = {} : i64", axis));
}

Value indices(Value of, int64_t axis) {
  Shape dims(of.rank(), 1);
  dims[of.axis(axis)] = of.dim(axis);
  return iota(of.builder(), dims, of.axis(axis));
}

Value broadcast(Value x, const Shape& dims) {
  if (x.dims() == dims) return x;
  std::string mapped;
  for (int64_t i = 0; i < x.rank(); ++i)
    mapped += fmt::format("{} {}", i == 0 ? ':' : ',', std::ssize(dims) - x.rank() + i);
  return x.builder().emit("broadcast_in_dim", {x}, {x.type(), dims},
                          fmt::format("broadcast_dimensions = array<i64{}>", mapped));
}

Value to(Value x, Type type) {
  return x.type() == type ? x : x.builder().emit("convert", {x}, {type, x.dims()});
}

Value reinterpret(Value x, Type type) { return x.builder().emit("bitcast_convert", {x}, {type, x.dims()}); }

Value unary(std::string_view name, Value x) { return x.builder().emit(name, {x}, x.array_type()); }

Value binary(std::string_view name, Operand a, Operand b) {
  const Values both = matched(a, b);
  return both[0].builder().emit(name, both, both[0].array_type());
}

Value compare(std::string_view direction, Operand a, Operand b) {
  const Values both = matched(a, b);
  return both[0].builder().emit(
      "compare", both, {Type::pred, both[0].dims()},
      fmt::format("comparison_direction = #stablehlo<comparison_direction {}>", direction));
}

Value where(Value condition, Operand yes, Operand no) {
  const Values both = matched(yes, no, condition.dims());
  return condition.builder().emit("select", {broadcast(condition, both[0].dims()), both[0], both[1]},
                                  both[0].array_type());
}

Value operator+(Operand a, Operand b) { return binary("add", a, b); }
Value operator-(Operand a, Operand b) { return binary("subtract", a, b); }
Value operator*(Operand a, Operand b) { return binary("multiply", a, b); }
Value operator/(Operand a, Operand b) { return binary("divide", a, b); }
Value operator%(Operand a, Operand b) { return binary("remainder", a, b); }
Value operator&(Operand a, Operand b) { return binary("and", a, b); }
Value operator|(Operand a, Operand b) { return binary("or", a, b); }
Value operator^(Operand a, Operand b) { return binary("xor", a, b); }
Value operator<<(Operand a, Operand b) { return binary("shift_left", a, b); }
Value operator>>(Operand a, Operand b) { return binary("shift_right_logical", a, b); }
Value operator<(Operand a, Operand b) { return compare("LT", a, b); }
Value operator<=(Operand a, Operand b) { return compare("LE", a, b); }
Value operator>(Operand a, Operand b) { return compare("GT", a, b); }
Value operator>=(Operand a, Operand b) { return compare("GE", a, b); }
Value equal(Operand a, Operand b) { return compare("EQ", a, b); }
Value differs(Operand a, Operand b) { return compare("NE", a, b); }
Value larger(Operand a, Operand b) { return binary("maximum", a, b); }
Value smaller(Operand a, Operand b) { return binary("minimum", a, b); }

Value exp(Value x) { return unary("exponential", x); }
Value log(Value x) { return unary("log", x); }
Value sqrt(Value x) { return unary("sqrt", x); }
Value is_finite(Value x) { return x.builder().emit("is_finite", {x}, {Type::pred, x.dims()}); }

}  // namespace shoal::xla
