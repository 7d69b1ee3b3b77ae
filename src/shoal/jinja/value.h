// The values of a template: Python's, as far as JSON and the template language can make them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "shoal/jinja/limits.h"
#include "shoal/jinja/text.h"

namespace shoal::jinja {

class Value;
struct Dict;
struct Function;
struct List;
struct Loop;
struct Node;
struct Scope;

using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;

// A view has a length but cannot be printed. An iterator has neither, and is true even when empty.
enum class ListKind : uint8_t { list, tuple, view, iterator };

// Immutable (but for a namespace), and cheap to copy. Accessors throw InputError for the wrong type.
class Value {
 public:
  enum class Type : uint8_t {
    undefined,
    none,
    boolean,
    integer,
    real,
    text,
    list,
    dict,
    space,
    loop,
    function
  };

  Value() = default;
  explicit Value(bool value) : data_(value) {}
  explicit Value(int64_t value) : data_(value) {}
  explicit Value(double value) : data_(value) {}
  explicit Value(Text text);
  explicit Value(const char*) = delete;
  explicit Value(Items items, ListKind kind = ListKind::list);
  // Keys must be distinct; set_entry() keeps them so.
  explicit Value(Entries entries, int tag = -1);
  // A namespace. The evaluator owns it, so one that holds itself does not leak.
  explicit Value(Dict* space) : data_(space) {}
  explicit Value(Loop loop);
  explicit Value(Function function);
  static Value none();
  static Value string(std::string_view own) { return Value(Text(own)); }
  static Value count(size_t number) { return Value(static_cast<int64_t>(number)); }
  // `complaint` is the error given if the value is used.
  static Value undefined(std::string complaint);

  Type type() const { return static_cast<Type>(data_.index()); }
  bool is(Type wanted) const { return type() == wanted; }
  bool is_defined() const { return !is(Type::undefined); }
  bool is_present() const { return is_defined() && !is(Type::none); }
  bool is_whole() const { return is(Type::boolean) || is(Type::integer); }
  bool is_number() const { return is_whole() || is(Type::real); }
  bool is_string(std::string_view own) const { return is(Type::text) && text().view() == own; }
  std::string_view type_name() const;
  const Value& require_defined() const;

  bool truth() const;
  int64_t integer() const;
  double real() const;
  const Text& text() const;
  const List& list() const;
  const Dict& dict() const;
  Dict& space() const;
  const Loop& loop() const;
  const Function& function() const;

  // The steps it takes to go through the value once, without looking inside its items.
  size_t cost() const;

 private:
  template <class T>
  using Shared = std::shared_ptr<const T>;
  template <class T>
  const T& get(std::string_view wanted) const;
  int depth() const;

  std::variant<Shared<std::string>, std::nullptr_t, bool, int64_t, double, Shared<Text>, Shared<List>,
               Shared<Dict>, Dict*, Shared<Loop>, Shared<Function>>
      data_;
};

using Type = Value::Type;

struct List {
  Items items;
  ListKind kind = ListKind::list;
  int depth = 0;
};

struct Dict {
  Entries entries;
  int tag = -1;  // see Visit
  int depth = 0;

  // Null if absent.
  const Value* find(std::string_view key) const;
  const Value* find(const Value& key) const;
};

struct Loop {
  Value items;
  size_t index = 0;
};

// A macro, a method of `self`, or else a global function.
struct Function {
  std::string name;
  Value self;
  const Node* macro = nullptr;
  std::weak_ptr<Scope> closure;  // weak, because the scope holds the macro
};

// Replaces the key's value, or adds it at the end.
void set_entry(Entries& entries, Value key, Value value);

// As Python's == and <.
bool equal(const Value& a, const Value& b, Budget& budget);
bool less(const Value& a, const Value& b, Budget& budget);

// What a for loop goes through: items, keys or characters.
Items items_of(const Value& value, Budget& budget);

}  // namespace shoal::jinja
