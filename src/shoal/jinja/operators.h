// Arithmetic, comparison, indexing and slicing, as in Python.
#pragma once

#include "shoal/jinja/value.h"

namespace shoal::jinja {

// + - * / // % ** ~
Value apply_operator(std::string_view symbol, const Value& a, const Value& b, Budget& budget);

// == != < <= > >= in, and "not in"
bool apply_comparison(std::string_view symbol, const Value& a, const Value& b, Budget& budget);

// object.name prefers a method and object[key] an entry. What is missing is undefined.
Value get_attribute(const Value& object, std::string_view name, Budget& budget);
Value get_item(const Value& object, const Value& key, Budget& budget);

// A bound that is none or undefined is left out.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step,
                Budget& budget);

}  // namespace shoal::jinja
