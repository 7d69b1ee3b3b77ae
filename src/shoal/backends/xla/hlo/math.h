// StableHLO's element-wise instructions, with NumPy's broadcasting.
#pragma once

#include <limits>

#include "shoal/backends/xla/hlo/builder.h"

namespace shoal::xla {

constexpr double kEndless = std::numeric_limits<double>::infinity();

// A value, or a number that takes the type of the value beside it.
struct Operand {
  Operand(Value given) : value(given) {}
  Operand(double given) : number(given) {}

  Value as(Builder& builder, Type type) const;

  Value value;
  double number = 0;
};

Value full(Builder& builder, Type type, const Shape& dims, double number);
Value full_like(Value like, double number);
Value bits64(Builder& builder, uint64_t bits);
// 0, 1, 2... along `axis`.
Value iota(Builder& builder, const Shape& dims, int64_t axis = 0, Type type = Type::i32);
// The same along one of a value's axes, with its other dimensions 1.
Value indices(Value of, int64_t axis);

Value broadcast(Value x, const Shape& dims);
Value to(Value x, Type type);
inline Value to_f32(Value x) { return to(x, Type::f32); }
// Between types of one width.
Value reinterpret(Value x, Type type);

// By StableHLO's names: "exponential", "shift_left".
Value unary(std::string_view name, Value x);
Value binary(std::string_view name, Operand a, Operand b);
Value compare(std::string_view direction, Operand a, Operand b);
// One of the two is a value.
Value where(Value condition, Operand yes, Operand no);

Value operator+(Operand a, Operand b);
Value operator-(Operand a, Operand b);
Value operator*(Operand a, Operand b);
Value operator/(Operand a, Operand b);
Value operator%(Operand a, Operand b);
Value operator&(Operand a, Operand b);
Value operator|(Operand a, Operand b);
Value operator^(Operand a, Operand b);
Value operator<<(Operand a, Operand b);
Value operator>>(Operand a, Operand b);  // shifts zeros in
Value operator<(Operand a, Operand b);
Value operator<=(Operand a, Operand b);
Value operator>(Operand a, Operand b);
Value operator>=(Operand a, Operand b);
Value equal(Operand a, Operand b);
Value differs(Operand a, Operand b);
Value larger(Operand a, Operand b);
Value smaller(Operand a, Operand b);

Value exp(Value x);
Value log(Value x);
Value sqrt(Value x);
Value is_finite(Value x);

}  // namespace shoal::xla
