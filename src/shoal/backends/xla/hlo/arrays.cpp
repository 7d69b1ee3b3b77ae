#include "shoal/backends/xla/hlo/arrays.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace shoal::xla {
namespace {

std::string listed(const Shape& numbers) { return fmt::format("{}", fmt::join(numbers, ", ")); }

std::string array_text(const Shape& numbers) {
  return numbers.empty() ? "array<i64>" : "array<i64: " + listed(numbers) + ">";
}

Shape counting(int64_t first, int64_t count) {
  Shape numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Shape with(Shape dims, int64_t axis, int64_t size) {
  dims[axis] = size;
  return dims;
}

Shape only_at(Value x, int64_t axis, int64_t size, int64_t elsewhere) {
  return with(Shape(x.rank(), elsewhere), x.axis(axis), size);
}

Values with_start(Values operands, int64_t axis, Value first) {
  const Value x = operands[0];
  const Value zero = full(x.builder(), Type::i32, {}, 0);
  for (int64_t i = 0; i < x.rank(); ++i) operands.push_back(i == x.axis(axis) ? first : zero);
  return operands;
}

Value scatter(Value table, Value ids, Value rows, const Nested& combine) {
  const std::string numbers = fmt::format(
      "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [{}], inserted_window_dims = [0], "
      "scatter_dims_to_operand_dims = [0], index_vector_dim = {}>",
      listed(counting(ids.rank(), table.rank() - 1)), ids.rank());
  return table.builder().emit_many("scatter", {table, column(ids), rows}, {table.array_type()}, numbers,
                                   {combine})[0];
}

Value fold_start(Fold fold, Value x) {
  const double most = x.type() == Type::i32 ? INT32_MAX : kEndless;
  const double least = x.type() == Type::i32 ? INT32_MIN : -kEndless;
  return full(x.builder(), x.type(), {}, fold == Fold::sum ? 0 : fold == Fold::min ? most : least);
}

Value reduce_over(Fold fold, Value x, const Shape& axes, const Shape& left) {
  return x.builder().emit_many("reduce", {x, fold_start(fold, x)}, {{x.type(), left}},
                               "dimensions = " + array_text(axes),
                               {fold_region(x.builder(), fold, x.type())})[0];
}

}  // namespace

Value reshape(Value x, Shape dims) {
  if (const auto open = std::ranges::find(dims, -1); open != dims.end()) {
    *open = 1;
    *open = x.size() / element_count(dims);
  }
  return dims == x.dims() ? x : x.builder().emit("reshape", {x}, {x.type(), dims});
}

Value flat(Value x) { return reshape(x, {x.size()}); }

Value column(Value x) {
  Shape dims = x.dims();
  dims.push_back(1);
  return reshape(x, dims);
}

Value transpose(Value x, const Shape& order) {
  if (std::ranges::is_sorted(order)) return x;
  Shape dims;
  for (const int64_t axis : order) dims.push_back(x.dim(axis));
  return x.builder().emit("transpose", {x}, {x.type(), dims}, "permutation = " + array_text(order));
}

Value slice(Value x, int64_t axis, int64_t first, int64_t count) {
  if (count == x.dim(axis)) return x;
  return x.builder().emit(
      "slice", {x}, {x.type(), with(x.dims(), x.axis(axis), count)},
      fmt::format("start_indices = {}, limit_indices = {}, strides = {}",
                  array_text(only_at(x, axis, first, 0)),
                  array_text(with(x.dims(), x.axis(axis), first + count)), array_text(Shape(x.rank(), 1))));
}

Value concatenate(const Values& parts, int64_t axis) {
  const Value first = parts.front();
  int64_t size = 0;
  for (const Value& part : parts) size += part.dim(axis);
  return first.builder().emit("concatenate", parts,
                              {first.type(), with(first.dims(), first.axis(axis), size)},
                              fmt::format("dimension = {} : i64", first.axis(axis)));
}

Value pad(Value x, int64_t axis, int64_t before, int64_t after, double number) {
  if (before == 0 && after == 0) return x;
  return x.builder().emit(
      "pad", {x, full(x.builder(), x.type(), {}, number)},
      {x.type(), with(x.dims(), x.axis(axis), before + x.dim(axis) + after)},
      fmt::format("edge_padding_low = {}, edge_padding_high = {}, interior_padding = {}",
                  array_text(only_at(x, axis, before, 0)), array_text(only_at(x, axis, after, 0)),
                  array_text(Shape(x.rank(), 0))));
}

Value slice_at(Value x, int64_t axis, Value first, int64_t count) {
  if (count == x.dim(axis)) return x;
  const Shape dims = with(x.dims(), x.axis(axis), count);
  return x.builder().emit("dynamic_slice", with_start({x}, axis, first), {x.type(), dims},
                          "slice_sizes = " + array_text(dims));
}

Value replace_at(Value x, int64_t axis, Value first, Value piece) {
  if (piece.dims() == x.dims()) return piece;
  return x.builder().emit("dynamic_update_slice", with_start({x, piece}, axis, first), x.array_type());
}

Value take(Value table, Value ids) {
  Shape dims = ids.dims();
  dims.insert(dims.end(), table.dims().begin() + 1, table.dims().end());
  return table.builder().emit(
      "gather", {table, column(ids)}, {table.type(), dims},
      fmt::format("dimension_numbers = #stablehlo.gather<offset_dims = [{}], collapsed_slice_dims = [0], "
                  "start_index_map = [0], index_vector_dim = {}>, slice_sizes = {}",
                  listed(counting(ids.rank(), table.rank() - 1)), ids.rank(),
                  array_text(with(table.dims(), 0, 1))));
}

Value take_or(Value table, Value ids, double number) {
  Shape dims = ids.dims();
  dims.resize(ids.rank() + table.rank() - 1, 1);
  return where(reshape(ids >= 0, dims), take(table, ids), number);
}

Value put(Value table, Value ids, Value rows) {
  const Body second = [](const Values& pair) { return Values{pair[1]}; };
  return scatter(table, ids, rows, table.builder().region(ArrayTypes(2, {table.type()}), second));
}

Value put_sums(Value table, Value ids, Value rows) {
  return scatter(table, ids, rows, fold_region(table.builder(), Fold::sum, table.type()));
}

Nested fold_region(Builder& builder, Fold fold, Type type) {
  static constexpr std::array kNames = {"add", "maximum", "minimum"};
  return builder.region(ArrayTypes(2, {type}), [fold](const Values& pair) {
    return Values{binary(kNames[static_cast<size_t>(fold)], pair[0], pair[1])};
  });
}

Value reduce(Fold fold, Value x, int64_t axis) {
  Shape left = x.dims();
  left.erase(left.begin() + x.axis(axis));
  return reshape(reduce_over(fold, x, {x.axis(axis)}, left), with(x.dims(), x.axis(axis), 1));
}

Value reduce_all(Fold fold, Value x) { return reduce_over(fold, x, counting(0, x.rank()), {}); }

Value running(Fold fold, Value x, int64_t axis) {
  std::string padding;
  for (const int64_t before : only_at(x, axis, x.dim(axis) - 1, 0))
    padding += fmt::format("{}[{}, 0]", padding.empty() ? "" : ", ", before);
  return x.builder().emit_many("reduce_window", {x, fold_start(fold, x)}, {x.array_type()},
                               fmt::format("window_dimensions = {}, padding = dense<[{}]> : tensor<{}x2xi64>",
                                           array_text(only_at(x, axis, x.dim(axis), 1)), padding, x.rank()),
                               {fold_region(x.builder(), fold, x.type())})[0];
}

Value first_true(Value flags) { return reduce(Fold::min, where(flags, indices(flags, -1), flags.dim(-1))); }

Values sort(const Values& arrays, std::string_view direction) {
  ArrayTypes pairs;
  for (const Value& array : arrays) pairs.insert(pairs.end(), 2, {array.type()});
  Builder& builder = arrays[0].builder();
  const Body order = [&](const Values& pair) { return Values{compare(direction, pair[0], pair[1])}; };
  return builder.emit_many("sort", arrays, types_of(arrays),
                           fmt::format("dimension = {} : i64, is_stable = true", arrays[0].axis(-1)),
                           {builder.region(pairs, order)});
}

Value einsum(std::string_view formula, Value a, Value b, Type result) {
  const size_t comma = formula.find(',');
  const size_t arrow = formula.find("->");
  const std::array letters = {formula.substr(0, comma), formula.substr(comma + 1, arrow - comma - 1)};
  const std::string_view wanted = formula.substr(arrow + 2);
  constexpr size_t kNone = std::string_view::npos;

  // dot_general gives the shared dimensions, then a's own, then b's.
  std::array<Shape, 2> shared;
  std::array<Shape, 2> summed;
  std::string given;
  Shape dims;
  for (size_t i = 0; i < letters[0].size(); ++i) {
    const size_t other = letters[1].find(letters[0][i]);
    if (other == kNone) continue;
    const bool is_kept = wanted.find(letters[0][i]) != kNone;
    (is_kept ? shared : summed)[0].push_back(i);
    (is_kept ? shared : summed)[1].push_back(other);
    if (!is_kept) continue;
    given += letters[0][i];
    dims.push_back(a.dim(i));
  }
  for (const size_t side : {0, 1}) {
    for (size_t i = 0; i < letters[side].size(); ++i) {
      if (letters[1 - side].find(letters[side][i]) != kNone) continue;
      given += letters[side][i];
      dims.push_back((side == 0 ? a : b).dim(i));
    }
  }

  const Type operands = a.type() == b.type() ? a.type() : Type::f32;
  const Value product = a.builder().emit(
      "dot_general", {to(a, operands), to(b, operands)}, {operands == Type::f32 ? operands : result, dims},
      fmt::format("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [{0}], "
                  "rhs_batching_dimensions = [{1}], lhs_contracting_dimensions = [{2}], "
                  "rhs_contracting_dimensions = [{3}]>, precision_config = [#stablehlo<precision {4}>, "
                  "#stablehlo<precision {4}>]",
                  listed(shared[0]), listed(shared[1]), listed(summed[0]), listed(summed[1]),
                  operands == Type::f32 && result == Type::f32 ? "HIGHEST" : "DEFAULT"));
  Shape order;
  for (const char letter : wanted) order.push_back(given.find(letter));
  return transpose(to(product, result), order);
}

Values loop(const Values& state, const std::function<Value(const Values&)>& condition, const Body& body) {
  Builder& builder = state[0].builder();
  const ArrayTypes types = types_of(state);
  const Body test = [&](const Values& now) { return Values{condition(now)}; };
  return builder.emit_many("while", state, types, {},
                           {builder.region(types, test), builder.region(types, body)});
}

Values repeat(Value count, int64_t most, const Values& state,
              const std::function<Values(Value, const Values&)>& body) {
  const Value zero = full_like(count, 0);
  if (most <= 1) return body(zero, state);
  Values counted = state;
  counted.push_back(zero);
  counted = loop(
      counted, [&](const Values& now) { return now.back() < count; },
      [&](const Values& now) {
        Values next = body(now.back(), {now.begin(), now.end() - 1});
        next.push_back(now.back() + 1);
        return next;
      });
  counted.pop_back();
  return counted;
}

Values branch(Value condition, const Body& yes, const Body& no) {
  Builder& builder = condition.builder();
  const std::vector<Nested> regions = {builder.region({}, yes), builder.region({}, no)};
  return builder.emit_many("if", {condition}, types_of(regions[0].results), {}, regions);
}

Values barrier(const Values& values) {
  return values[0].builder().emit_many("optimization_barrier", values, types_of(values));
}

}  // namespace shoal::xla
