// Writes one StableHLO function as text, in MLIR's generic form, which changes least between versions.
#pragma once

#include <deque>
#include <functional>
#include <string>

#include "shoal/tensor/shape.h"

namespace shoal::xla {

enum class Type : uint8_t { pred, u8, i32, u32, u64, bf16, f32 };

struct ArrayType {
  Type element = Type::f32;
  Shape dims;

  bool operator==(const ArrayType&) const = default;
};

// "tensor<4x8xf32>"
std::string text_of(const ArrayType& type);

class Builder;

// The result of an instruction. A default-made value is absent.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, size_t id) : builder_(&builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const { return *builder_; }
  std::string name() const;

  const ArrayType& array_type() const;
  Type type() const { return array_type().element; }
  const Shape& dims() const { return array_type().dims; }
  int64_t rank() const { return std::ssize(dims()); }
  int64_t size() const { return element_count(dims()); }
  // Here and wherever an axis is named, a negative one counts from the end.
  int64_t axis(int64_t index) const { return index < 0 ? index + rank() : index; }
  int64_t dim(int64_t index) const { return dims()[axis(index)]; }

 private:
  Builder* builder_ = nullptr;
  size_t id_ = 0;
};

using Values = std::vector<Value>;
using ArrayTypes = std::vector<ArrayType>;
using Body = std::function<Values(const Values& arguments)>;

ArrayTypes types_of(const Values& values);
// "%1, %2" and "tensor<f32>, tensor<2xi32>"
std::string names_text(const Values& values);
std::string types_text(const ArrayTypes& types);

// One of MLIR's regions: instructions that belong to another one, such as a loop's body.
struct Nested {
  Values arguments, results;
  std::string instructions;

  std::string text() const;
};

class Builder {
 public:
  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  // A name for a value that the caller defines.
  Value declare(ArrayType type);
  // Appends "results = instruction".
  Values define(const ArrayTypes& results, std::string_view instruction);

  // The instruction "stablehlo.NAME", unless the name has a dialect of its own.
  Values emit_many(std::string_view name, const Values& operands, const ArrayTypes& results,
                   std::string_view attributes = {}, const std::vector<Nested>& regions = {});
  Value emit(std::string_view name, const Values& operands, ArrayType result,
             std::string_view attributes = {});

  // The body may use any value made before it.
  Nested region(const ArrayTypes& arguments, const Body& body);

  const std::string& instructions() const { return instructions_; }

 private:
  friend class Value;

  std::deque<ArrayType> types_;  // never move, so a value's dims() stay valid
  std::string instructions_;
};

}  // namespace shoal::xla
