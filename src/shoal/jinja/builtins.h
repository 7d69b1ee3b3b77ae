// The filters, tests, methods and functions that a template can call.
#pragma once

#include <span>

#include "shoal/jinja/value.h"

namespace shoal::jinja {

struct Call {
  Value self;  // a filter's or test's input, or a method's object
  Items arguments;
  Entries keywords;
  Budget* budget = nullptr;

  // Undefined if it was not given.
  Value operator[](size_t index) const { return index < arguments.size() ? arguments[index] : Value(); }
  // to_text(), paid for: the text of a nested list can be far longer than the list's cost.
  Text text_of(const Value& value) const;
  int64_t integer_or(size_t index, int64_t fallback) const {
    return (*this)[index].is_present() ? arguments[index].integer() : fallback;
  }
};

struct Builtin {
  std::string_view name;
  // Names, with spaces between: keyword arguments are moved to these positions before the call.
  // "*" takes any arguments and leaves them where they are.
  std::string_view parameters;
  Value (*run)(const Call&);
};

std::span<const Builtin> scalar_filters();
std::span<const Builtin> sequence_filters();
std::span<const Builtin> value_tests();

// Null if there is none.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_method(const Value& object, std::string_view name);
const Builtin* find_global(std::string_view name);

Value call_builtin(const Builtin& builtin, Call call);

// These throw InputError, naming it, if there is no such filter or test.
Value call_filter(std::string_view name, Call call);
bool call_test(std::string_view name, Call call);

// A dict's (key, value) tuples.
Items pairs_of(const Value& dict);

}  // namespace shoal::jinja
