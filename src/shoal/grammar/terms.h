// What one or more JSON schemas ask of a value, with their keywords checked and put together.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "shoal/base/json_fwd.h"
#include "shoal/grammar/numbers.h"
#include "shoal/grammar/strings.h"

namespace shoal::grammar {

using Types = uint8_t;
constexpr Types kNull = 1;
constexpr Types kBoolean = 2;
constexpr Types kInteger = 4;
constexpr Types kFraction = 8;  // a number that is not an integer
constexpr Types kString = 16;
constexpr Types kArray = 32;
constexpr Types kObject = 64;
constexpr Types kAnyType = 127;

// The pointers lead into the schema.
struct Terms {
  Types types = kAnyType;
  std::optional<std::vector<const Json*>> values;  // from enum and const
  NumberRange range;

  CountRange length;
  const StringFormat* format = nullptr;

  CountRange item_count;
  const Json* prefix_items = nullptr;
  const Json* items = nullptr;

  const Json* properties = nullptr;
  const Json* additional = nullptr;
  std::set<std::string> required;

  std::vector<const Json*> any_of;  // lists of schemas, of which one each must hold
  std::vector<const Json*> one_of;  // those of them where no second one may
  bool is_nullable = false;         // null is allowed whatever the rest says
  bool is_narrowed = false;         // some keyword has had an effect

  // Those of `values` that keep the other terms.
  std::vector<const Json*> allowed_values() const;
  // The properties in their order, and then what is required without being described.
  std::vector<std::pair<std::string, const Json*>> members() const;
  // Whether objects are written with no keys but those of `properties` and `required`.
  bool writes_only_named_keys() const;
};

// Bounds the time that one grammar takes to compile.
class Budget {
 public:
  // Throws InputError when too much has been spent.
  void spend(size_t steps);

 private:
  size_t spent_ = 0;
};

// Reads the schemas inside one document. Its methods throw InputError, which names the keyword.
class TermReader {
 public:
  TermReader(const Json& root, Budget& budget) : root_(&root), budget_(&budget) {}

  // Narrows `terms` by the schema, and by those that its $ref and allOf lead to.
  void add(const Json& schema, Terms& terms, int depth = 0);

  // What the schema refers to, if it says nothing else; otherwise null.
  const Json* alias(const Json& schema);

  // Throws unless what is written for one of `branches` is sure to match none of the others.
  void check_exclusive(const Json& branches, const Terms& shared);

 private:
  const Json& resolve(const Json& reference);
  void add_subschemas(const Json& schema, Terms& terms, int depth);
  void add_values(std::vector<const Json*> values, Terms& terms);
  bool never_matches(const Terms& written, const Terms& other, int depth);
  bool differ_in(const std::string& key, const Terms& written, const Terms& other, int depth);

  const Json* root_;
  Budget* budget_;
};

}  // namespace shoal::grammar
