// StableHLO's instructions that move, reduce or multiply whole arrays, and its control flow.
#pragma once

#include "shoal/backends/xla/hlo/math.h"

namespace shoal::xla {

constexpr int64_t pieces_in(int64_t size, int64_t piece) { return (size + piece - 1) / piece; }

// One dimension may be -1.
Value reshape(Value x, Shape dims);
Value flat(Value x);
// With a last dimension of 1 added.
Value column(Value x);
Value transpose(Value x, const Shape& order);
Value slice(Value x, int64_t axis, int64_t first, int64_t count);
Value concatenate(const Values& parts, int64_t axis);
Value pad(Value x, int64_t axis, int64_t before, int64_t after, double number = 0);
// `first` is an i32 scalar, moved as little as keeps the piece inside.
Value slice_at(Value x, int64_t axis, Value first, int64_t count);
Value replace_at(Value x, int64_t axis, Value first, Value piece);

// Rows of a table, in the shape of the ids. An id outside it takes the nearest row.
Value take(Value table, Value ids);
// The same, with `number` where the id is negative.
Value take_or(Value table, Value ids, double number = 0);
// Each row goes to its id, or nowhere if that is outside the table.
Value put(Value table, Value ids, Value rows);
Value put_sums(Value table, Value ids, Value rows);

enum class Fold : uint8_t { sum, max, min };

Nested fold_region(Builder& builder, Fold fold, Type type);
// The axis stays, with size 1.
Value reduce(Fold fold, Value x, int64_t axis = -1);
inline Value sum(Value x, int64_t axis = -1) { return reduce(Fold::sum, x, axis); }
// To a scalar.
Value reduce_all(Fold fold, Value x);
// Each element folded with all before it.
Value running(Fold fold, Value x, int64_t axis = -1);
// The index of the first true element along the last axis, which stays with size 1; its size if none is.
Value first_true(Value flags);
// All the arrays in the stable order of the first along the last axis, "LT" for rising or "GT" for falling.
Values sort(const Values& arrays, std::string_view direction);

// As NumPy's, of two arrays: "ti,oi->to". Sums are in f32, and f32 results come from unrounded operands.
Value einsum(std::string_view formula, Value a, Value b, Type result = Type::f32);

// while (condition(state)) state = body(state);
Values loop(const Values& state, const std::function<Value(const Values&)>& condition, const Body& body);
// state = body(i, state) for i below `count`, an i32 scalar that is at most `most`. If that is 1, there is
// no loop and the body always runs.
Values repeat(Value count, int64_t most, const Values& state,
              const std::function<Values(Value, const Values&)>& body);
Values branch(Value condition, const Body& yes, const Body& no);
// The same values, which the compiler treats as new and as arriving together.
Values barrier(const Values& values);

}  // namespace shoal::xla
