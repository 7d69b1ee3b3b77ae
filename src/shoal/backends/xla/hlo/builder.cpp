#include "shoal/backends/xla/hlo/builder.h"

#include <fmt/format.h>

#include <array>
#include <utility>

namespace shoal::xla {

std::string text_of(const ArrayType& type) {
  constexpr std::array kNames = {"i1>", "ui8>", "i32>", "ui32>", "ui64>", "bf16>", "f32>"};
  std::string text = "tensor<";
  for (const int64_t size : type.dims) text.append(std::to_string(size)).push_back('x');
  return text.append(kNames[static_cast<size_t>(type.element)]);
}

std::string Value::name() const { return "%v" + std::to_string(id_); }

const ArrayType& Value::array_type() const { return builder_->types_[id_]; }

ArrayTypes types_of(const Values& values) {
  ArrayTypes types;
  for (const Value& value : values) types.push_back(value.array_type());
  return types;
}

std::string names_text(const Values& values) {
  std::string text;
  for (const Value& value : values) text.append(text.empty() ? "" : ", ").append(value.name());
  return text;
}

std::string types_text(const ArrayTypes& types) {
  std::string text;
  for (const ArrayType& type : types) text.append(text.empty() ? "" : ", ").append(text_of(type));
  return text;
}

std::string Nested::text() const {
  std::string declared;
  for (const Value& argument : arguments) {
    declared += fmt::format("{}{}: {}", declared.empty() ? "" : ", ", argument.name(),
                            text_of(argument.array_type()));
  }
  return fmt::format("{{\n^bb0({}):\n{}\"stablehlo.return\"({}) : ({}) -> ()\n}}", declared, instructions,
                     names_text(results), types_text(types_of(results)));
}

Value Builder::declare(ArrayType type) {
  types_.push_back(std::move(type));
  return {*this, types_.size() - 1};
}

Values Builder::define(const ArrayTypes& results, std::string_view instruction) {
  Values values;
  for (const ArrayType& type : results) values.push_back(declare(type));
  instructions_.append(names_text(values)).append(" = ").append(instruction).push_back('\n');
  return values;
}

Values Builder::emit_many(std::string_view name, const Values& operands, const ArrayTypes& results,
                          std::string_view attributes, const std::vector<Nested>& regions) {
  const bool has_dialect = name.find('.') != std::string_view::npos;
  std::string text = fmt::format("\"{}{}\"({})", has_dialect ? "" : "stablehlo.", name, names_text(operands));
  for (size_t i = 0; i < regions.size(); ++i) text.append(i == 0 ? " (" : ", ").append(regions[i].text());
  if (!regions.empty()) text += ')';
  if (!attributes.empty()) text.append(" {").append(attributes).push_back('}');
  text += fmt::format(" : ({}) -> ({})", types_text(types_of(operands)), types_text(results));
  return define(results, text);
}

Value Builder::emit(std::string_view name, const Values& operands, ArrayType result,
                    std::string_view attributes) {
  return emit_many(name, operands, {std::move(result)}, attributes).front();
}

Nested Builder::region(const ArrayTypes& arguments, const Body& body) {
  Nested made;
  for (const ArrayType& type : arguments) made.arguments.push_back(declare(type));
  std::string outer = std::exchange(instructions_, {});
  made.results = body(made.arguments);
  made.instructions = std::exchange(instructions_, std::move(outer));
  return made;
}

}  // namespace shoal::xla
