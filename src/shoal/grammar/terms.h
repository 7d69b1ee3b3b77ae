// What one or more JSON schemas ask of a value, with their keywords checked and put together.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "shoal/base/json_fwd.h"
#include "shoal/grammar/dfa.h"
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

// All of them hold for one value.
using Schemas = std::vector<const Json*>;

// Whether one of them is `false`.
bool is_never(const Schemas& schemas);

// What one schema says of items or members. The last of each is about what the others leave out, so shapes
// are kept apart.
struct ArrayShape {
  const Json* prefix;
  const Json* rest;
};
struct ObjectShape {
  const Json* properties;
  const Json* patterns;
  const Json* additional;
};

struct Member {
  std::string name;
  Schemas schemas;
  bool is_required;
};

// A kind of key that the schema does not name, and what holds for its value.
struct OtherKeys {
  TextTerms text;
  CountRange length;
  Schemas schemas;
  std::string step;  // in the place that errors name
};

// The pointers lead into the schema.
struct Terms {
  Types types = kAnyType;
  std::optional<std::vector<const Json*>> values;  // from enum and const
  NumberRange range;

  CountRange length;
  std::vector<const std::string*> patterns;
  std::vector<const std::string*> formats;  // as patterns

  CountRange item_count;
  std::vector<ArrayShape> arrays;
  bool has_unique_items = false;

  CountRange property_count;
  std::vector<ObjectShape> objects;
  Schemas key_schemas;
  std::set<std::string> required;

  std::vector<const Json*> any_of;  // lists of schemas, of which one each must hold
  std::vector<const Json*> one_of;  // those of them where no second one may
  bool is_nullable = false;         // null is allowed whatever the rest says
  bool is_narrowed = false;         // some keyword has had an effect

  // What a copy costs, in steps.
  size_t size() const;
  TextTerms text() const;
  // How many items have schemas of their own.
  size_t prefix_size() const;
  Schemas item_schemas(size_t index) const;

  bool has_key_patterns() const;
  // Whether objects are written with keys that are neither named nor matched by a pattern.
  bool asks_for_other_keys() const;
  // Whether objects are sure to be written with no keys but those of `properties` and `required`.
  bool writes_only_named_keys() const;
};

// Reads the schemas inside one document. Its methods throw InputError, which names the keyword.
class TermReader {
 public:
  TermReader(const Json& root, Budget& budget, Dfas& dfas) : root_(&root), budget_(&budget), dfas_(&dfas) {}

  // Narrows `terms` by the schema, and by those that its $ref and allOf lead to.
  void add(const Json& schema, Terms& terms, int depth = 0);
  Terms of(const Schemas& schemas);

  // Those of `values` that keep the other terms. They are taken to keep `format`.
  std::vector<const Json*> allowed_values(const Terms& terms);
  // The properties in their order, the keys that `propertyNames` lists, and then what is only required.
  std::vector<Member> members(const Terms& terms);
  std::vector<OtherKeys> other_keys(const Terms& terms, const std::vector<Member>& members);

  // What the schema refers to, if it says nothing else; otherwise null.
  const Json* alias(const Json& schema);

  // Throws unless what is written for one of `branches` is sure to match none of the others.
  void check_exclusive(const Json& branches, const Terms& shared);

 private:
  const Json& resolve(const Json& reference);
  void add_subschemas(const Json& schema, Terms& terms, int depth);
  void add_values(std::vector<const Json*> values, Terms& terms);
  bool takes(const TextTerms& patterns, std::string_view text);
  bool keeps_terms(const Json& value, const Terms& terms);
  bool never_matches(const Terms& written, const Terms& other, int depth);
  bool differ_in(const std::string& key, const Terms& written, const Terms& other, int depth);

  // In members.cpp.
  const Json* property(const ObjectShape& shape, const std::string& key);
  Schemas schemas_of(const Terms& terms, const std::string& key);
  std::vector<Terms> key_terms(const Terms& terms);
  OtherKeys keys_matching(const Terms& terms, const std::string* wanted);

  const Json* root_;
  Budget* budget_;
  Dfas* dfas_;
  std::map<Schemas, Terms> compared_;
  std::string tag_;
  std::map<const Json*, std::map<std::string_view, const Json*>> properties_;
};

}  // namespace shoal::grammar
