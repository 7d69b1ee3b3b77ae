#include "shoal/grammar/terms.h"

#include <algorithm>
#include <cmath>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/grammar/formats.h"
#include "shoal/jinja/text.h"

namespace shoal::grammar {
namespace {

// As the standard says, a keyword in neither list is an annotation.
constexpr auto kEnforced = std::to_array<std::string_view>({"type",
                                                            "enum",
                                                            "const",
                                                            "minimum",
                                                            "maximum",
                                                            "exclusiveMinimum",
                                                            "exclusiveMaximum",
                                                            "multipleOf",
                                                            "minLength",
                                                            "maxLength",
                                                            "format",
                                                            "pattern",
                                                            "minItems",
                                                            "maxItems",
                                                            "prefixItems",
                                                            "items",
                                                            "uniqueItems",
                                                            "properties",
                                                            "patternProperties",
                                                            "additionalProperties",
                                                            "propertyNames",
                                                            "minProperties",
                                                            "maxProperties",
                                                            "required",
                                                            "anyOf",
                                                            "oneOf",
                                                            "allOf",
                                                            "not",
                                                            "$ref",
                                                            "nullable"});
constexpr auto kRefused = std::to_array<std::string_view>(
    {"contains", "unevaluatedItems", "unevaluatedProperties", "dependentRequired", "dependentSchemas",
     "dependencies", "if", "$dynamicRef", "$recursiveRef"});

bool is_among(std::span<const std::string_view> keywords, std::string_view key) {
  return std::ranges::find(keywords, key) != keywords.end();
}

// Null if it is absent or null.
const Json* keyword(const Json& schema, const char* name, bool (Json::*is_right)() const noexcept,
                    const char* kind) {
  const auto found = schema.find(name);
  if (found == schema.end() || found->is_null()) return nullptr;
  if (is_right != nullptr && !((*found).*is_right)()) fail_input("`{}` must be {}", name, kind);
  return &*found;
}

const Json* any_keyword(const Json& schema, const char* name) { return keyword(schema, name, nullptr, ""); }
const Json* list_keyword(const Json& schema, const char* name) {
  return keyword(schema, name, &Json::is_array, "an array");
}
const Json* number_keyword(const Json& schema, const char* name) {
  return keyword(schema, name, &Json::is_number, "a number");
}
const Json* string_keyword(const Json& schema, const char* name) {
  return keyword(schema, name, &Json::is_string, "a string");
}
const Json* object_keyword(const Json& schema, const char* name) {
  return keyword(schema, name, &Json::is_object, "an object");
}
bool flag_keyword(const Json& schema, const char* name) {
  const Json* flag = keyword(schema, name, &Json::is_boolean, "true or false");
  return flag != nullptr && flag->get<bool>();
}

Types type_named(const Json& name) {
  constexpr auto kNames = std::to_array<std::pair<const char*, Types>>({{"null", kNull},
                                                                        {"boolean", kBoolean},
                                                                        {"integer", kInteger},
                                                                        {"number", kInteger | kFraction},
                                                                        {"string", kString},
                                                                        {"array", kArray},
                                                                        {"object", kObject}});
  for (const auto& [known, types] : kNames) {
    if (name == known) return types;
  }
  fail_input("`type` {:.40} is none of null, boolean, integer, number, string, array and object",
             dump_json(name));
}

Types type_of(const Json& value) {
  if (!value.is_number()) return type_named(value.type_name());
  return value.get<double>() == std::floor(value.get<double>()) ? kInteger : kFraction;
}

void add_types(const Json& schema, Terms& terms) {
  if (const Json* barred = any_keyword(schema, "not"); barred != nullptr && *barred != false) {
    if (*barred != true && *barred != Json::object())
      fail_input("`not` can be enforced only around {{}}; remove it, or say it in `description`");
    terms.types = 0;
  }
  const Json* type = any_keyword(schema, "type");
  if (type == nullptr) return;
  Types types = 0;
  for (const Json& name : type->is_array() ? *type : Json::array({*type})) types |= type_named(name);
  terms.types &= types;
}

void add_bounds(const Json& schema, NumberRange& range) {
  if (const Json* bound = number_keyword(schema, "minimum")) range.raise_low(*bound, false);
  if (const Json* bound = number_keyword(schema, "exclusiveMinimum")) range.raise_low(*bound, true);
  if (const Json* bound = number_keyword(schema, "maximum")) range.lower_high(*bound, false);
  if (const Json* bound = number_keyword(schema, "exclusiveMaximum")) range.lower_high(*bound, true);
  if (const Json* divisor = number_keyword(schema, "multipleOf")) range.add_divisor(*divisor);
}

uint32_t count_keyword(const Json& schema, const char* name, uint32_t absent) {
  const Json* count = number_keyword(schema, name);
  if (count == nullptr) return absent;
  if (type_of(*count) != kInteger || count->get<double>() < 0)
    fail_input("`{}` must be a whole number", name);
  return static_cast<uint32_t>(std::min<double>(count->get<double>(), kUnlimited - 1));
}

void add_counts(const Json& schema, const char* fewest, const char* most, CountRange& counts) {
  counts.fewest = std::max(counts.fewest, count_keyword(schema, fewest, 0));
  counts.most = std::min(counts.most, count_keyword(schema, most, kUnlimited));
}

void add_patterns(const Json& schema, Terms& terms, Budget& budget) {
  if (const Json* pattern = string_keyword(schema, "pattern")) {
    terms.patterns.push_back(&pattern->get_ref<const std::string&>());
    budget.spend(terms.patterns.back()->size() / 2);
  }
  const Json* name = string_keyword(schema, "format");
  if (const std::string* format =
          name != nullptr ? format_pattern(name->get_ref<const std::string&>()) : nullptr)
    terms.formats.push_back(format);
}

void add_items(const Json& schema, Terms& terms) {
  ArrayShape shape{list_keyword(schema, "prefixItems"), any_keyword(schema, "items")};
  // A tuple as draft 7 writes it.
  if (shape.prefix == nullptr && shape.rest != nullptr && shape.rest->is_array())
    shape = {shape.rest, any_keyword(schema, "additionalItems")};
  if (shape.prefix != nullptr || shape.rest != nullptr) terms.arrays.push_back(shape);
  add_counts(schema, "minItems", "maxItems", terms.item_count);
  terms.has_unique_items = flag_keyword(schema, "uniqueItems") || terms.has_unique_items;
}

void add_members(const Json& schema, Terms& terms) {
  const ObjectShape shape{object_keyword(schema, "properties"), object_keyword(schema, "patternProperties"),
                          any_keyword(schema, "additionalProperties")};
  if (shape.properties != nullptr || shape.patterns != nullptr || shape.additional != nullptr)
    terms.objects.push_back(shape);
  if (const Json* names = any_keyword(schema, "propertyNames")) terms.key_schemas.push_back(names);
  add_counts(schema, "minProperties", "maxProperties", terms.property_count);
}

void add_required(const Json& schema, Terms& terms, Budget& budget) {
  const auto require = [&](const Json& name) {
    if (!name.is_string()) fail_input("`required` must be an array of strings");
    budget.spend(1 + name.get_ref<const std::string&>().size());
    terms.required.insert(name.get<std::string>());
  };
  if (const Json* names = list_keyword(schema, "required")) std::ranges::for_each(*names, require);
  // pydantic needs the tag of a union even where it has a default.
  const Json* discriminator = any_keyword(schema, "discriminator");
  if (discriminator == nullptr || !schema.contains("oneOf")) return;
  if (const Json* tag = string_keyword(*discriminator, "propertyName")) require(*tag);
}

// Values that the standard calls equal have one key: 1 and 1.0, and objects in any order.
nlohmann::json value_key(const Json& value, Budget& budget) {
  budget.spend(dump_json(value).size());
  return value;
}

std::set<nlohmann::json> value_keys(const std::vector<const Json*>& values, Budget& budget) {
  std::set<nlohmann::json> keys;
  for (const Json* value : values) keys.insert(value_key(*value, budget));
  return keys;
}

// As the tag of a union is.
bool is_one_word(const Terms& terms) {
  constexpr size_t kLongest = 256;
  if (!terms.values || terms.values->size() != 1) return false;
  const Json& value = *terms.values->front();
  return value.is_string() && value.get_ref<const std::string&>().size() <= kLongest && !terms.is_nullable;
}

TextTerms matching(const std::vector<const std::string*>& patterns) {
  TextTerms text;
  for (const std::string* pattern : patterns) text.matched.push_back(*pattern);
  return text;
}

}  // namespace

size_t Terms::size() const {
  return required.size() + any_of.size() + (values ? values->size() : 0) + patterns.size() + formats.size() +
         arrays.size() + objects.size() + key_schemas.size();
}

TextTerms Terms::text() const {
  std::vector<const std::string*> all = patterns;
  all.insert(all.end(), formats.begin(), formats.end());
  return matching(all);
}

size_t Terms::prefix_size() const {
  size_t size = 0;
  for (const ArrayShape& shape : arrays)
    size = std::max(size, shape.prefix != nullptr ? shape.prefix->size() : 0);
  return size;
}

Schemas Terms::item_schemas(size_t index) const {
  Schemas schemas;
  for (const auto& [prefix, rest] : arrays) {
    const Json* schema = prefix != nullptr && index < prefix->size() ? &(*prefix)[index] : rest;
    if (schema != nullptr && std::ranges::count(schemas, schema) == 0) schemas.push_back(schema);
  }
  return schemas;
}

bool TermReader::takes(const TextTerms& patterns, std::string_view text) {
  const Dfa& dfa = dfas_->of(patterns);
  budget_->spend(text.size() * (1 + (dfa.sets.size() / 32)));
  return dfa.takes(text);
}

bool TermReader::keeps_terms(const Json& value, const Terms& terms) {
  if ((type_of(value) & terms.types) == 0) return false;
  if (value.is_number()) return terms.range.contains(value);
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    const size_t length = jinja::count_characters(text);
    if (length < terms.length.fewest || length > terms.length.most) return false;
    const TextTerms patterns = terms.values ? matching(terms.patterns) : terms.text();
    return patterns.matched.empty() || takes(patterns, text);
  }
  const bool limits_arrays =
      !terms.arrays.empty() || terms.item_count != CountRange() || terms.has_unique_items;
  const bool limits_objects = !terms.objects.empty() || !terms.required.empty() ||
                              !terms.key_schemas.empty() || terms.property_count != CountRange();
  if ((value.is_array() && limits_arrays) || (value.is_object() && limits_objects)) {
    fail_input("an {} in `enum` or `const` cannot be combined with other limits on it", value.type_name());
  }
  return true;
}

std::vector<const Json*> TermReader::allowed_values(const Terms& terms) {
  std::vector<const Json*> allowed = terms.values.value_or(std::vector<const Json*>());
  std::erase_if(allowed, [&](const Json* value) { return !keeps_terms(*value, terms); });
  return allowed;
}

Terms TermReader::of(const Schemas& schemas) {
  Terms terms;
  for (const Json* schema : schemas) add(*schema, terms);
  return terms;
}

void TermReader::add(const Json& schema, Terms& terms, int depth) {
  constexpr int kMaxChain = 32;
  constexpr size_t kStepsForASchema = 20;
  if (depth > kMaxChain)
    fail_input("`$ref` and `allOf` go round in a circle, or more than {} deep", kMaxChain);
  budget_->spend(kStepsForASchema + schema.size());
  if (schema == true) return;
  if (schema == false) {
    terms.types = 0;
    terms.is_narrowed = true;
    return;
  }
  if (!schema.is_object()) fail_input("a schema must be an object or a boolean, not {}", schema.type_name());
  for (const auto& [key, value] : schema.items()) {
    if (is_among(kRefused, key)) {
      fail_input("`{}` cannot be enforced; remove it, or say it in `description`", key);
    }
    const bool only_leads_on = key == "anyOf" || key == "oneOf" || key == "allOf" || key == "$ref";
    terms.is_narrowed = terms.is_narrowed || (is_among(kEnforced, key) && !only_leads_on);
  }
  add_types(schema, terms);
  add_bounds(schema, terms.range);
  add_counts(schema, "minLength", "maxLength", terms.length);
  add_patterns(schema, terms, *budget_);
  add_items(schema, terms);
  add_members(schema, terms);
  if (terms.formats.size() + terms.arrays.size() + terms.objects.size() > kMaxChoices)
    fail_input("more than {} schemas apply to one value", kMaxChoices);
  add_required(schema, terms, *budget_);
  if (schema.contains("const")) add_values({&schema["const"]}, terms);
  if (const Json* listed = list_keyword(schema, "enum")) {
    std::vector<const Json*> values;
    for (const Json& value : *listed) values.push_back(&value);
    add_values(std::move(values), terms);
  }
  add_subschemas(schema, terms, depth);
}

void TermReader::add_subschemas(const Json& schema, Terms& terms, int depth) {
  if (const Json* branches = list_keyword(schema, "anyOf")) terms.any_of.push_back(branches);
  if (const Json* branches = list_keyword(schema, "oneOf")) {
    terms.any_of.push_back(branches);
    terms.one_of.push_back(branches);
  }
  if (const Json* reference = string_keyword(schema, "$ref")) add(resolve(*reference), terms, depth + 1);
  if (const Json* parts = list_keyword(schema, "allOf")) {
    for (const Json& part : *parts) add(part, terms, depth + 1);
  }
  if (flag_keyword(schema, "nullable") && depth == 0) terms.is_nullable = true;
}

void TermReader::add_values(std::vector<const Json*> values, Terms& terms) {
  budget_->spend(values.size());
  if (terms.values) {
    const std::set<nlohmann::json> before = value_keys(*terms.values, *budget_);
    std::erase_if(values, [&](const Json* value) { return !before.contains(value_key(*value, *budget_)); });
  }
  terms.values = std::move(values);
}

const Json* TermReader::alias(const Json& schema) {
  if (!schema.is_object() || string_keyword(schema, "$ref") == nullptr) return nullptr;
  for (const auto& [key, value] : schema.items()) {
    if (key != "$ref" && (is_among(kEnforced, key) || is_among(kRefused, key))) return nullptr;
  }
  return &resolve(schema["$ref"]);
}

const Json& TermReader::resolve(const Json& reference) {
  const auto& text = reference.get_ref<const std::string&>();
  budget_->spend(text.size());
  if (!text.starts_with('#'))
    fail_input("`$ref` {:.80} must start with #, and point into the same schema", quote_json(text));
  try {
    return root_->at(Json::json_pointer(text.substr(1)));
  } catch (const Json::exception&) {
    fail_input("`$ref` {:.80} points at nothing", quote_json(text));
  }
}

void TermReader::check_exclusive(const Json& branches, const Terms& shared) {
  std::vector<Terms> all(branches.size(), shared);
  for (size_t i = 0; i < all.size(); ++i) add(branches[i], all[i]);
  for (size_t i = 0; i < all.size(); ++i) {
    for (size_t j = 0; j < all.size(); ++j) {
      if (i == j || never_matches(all[i], all[j], 0)) continue;
      fail_input(
          "branches {} and {} of `oneOf` may overlap; use `anyOf`, or give each a required `const` property",
          i, j);
    }
  }
}

// False when in doubt.
bool TermReader::never_matches(const Terms& written, const Terms& other, int depth) {
  budget_->spend(1);
  if (written.is_nullable && (other.is_nullable || (other.types & kNull) != 0)) return false;
  const Types common = written.types & (other.types | (other.is_nullable ? kNull : 0));
  if (common == 0) return true;
  if (is_one_word(written) && is_one_word(other)) return *written.values->front() != *other.values->front();
  if (written.values) {
    const std::set<nlohmann::json> listed = value_keys(other.values.value_or(*written.values), *budget_);
    return std::ranges::none_of(*written.values, [&](const Json* value) {
      if (value->is_null() && other.is_nullable) return true;
      return (type_of(*value) & common) != 0 && listed.contains(value_key(*value, *budget_));
    });
  }
  const auto is_common = [&](const Json* value) { return (type_of(*value) & common) != 0; };
  if (other.values && !other.is_nullable && std::ranges::none_of(*other.values, is_common)) return true;
  if ((common & ~(kInteger | kFraction)) == 0) {
    return written.range.is_bounded && other.range.is_bounded &&
           (written.range.high < other.range.low || written.range.low > other.range.high);
  }
  if (common != kObject || depth > 0) return false;
  const auto differs = [&](const std::string& key) { return differ_in(key, written, other, depth); };
  // What told the last pair apart is likely to do so again.
  if ((other.required.contains(tag_) || written.required.contains(tag_)) && differs(tag_)) return true;
  const auto is_tag = [&](const std::string& key) {
    tag_ = key;
    return differs(key);
  };
  return std::ranges::any_of(other.required, is_tag) || std::ranges::any_of(written.required, is_tag);
}

// For a key that at least one of them requires.
bool TermReader::differ_in(const std::string& key, const Terms& written, const Terms& other, int depth) {
  const auto names_key = [&](const ObjectShape& shape) { return property(shape, key) != nullptr; };
  if (std::ranges::none_of(written.objects, names_key) && !written.required.contains(key))
    return written.writes_only_named_keys() && written.any_of.empty();
  if (other.has_key_patterns()) return false;
  const auto terms_in = [&](const Terms& object) -> const Terms& {
    const auto [found, is_new] = compared_.try_emplace(schemas_of(object, key));
    if (is_new) {
      constexpr size_t kStepsForTerms = 60;
      budget_->spend(kStepsForTerms);
      found->second = of(found->first);
    }
    return found->second;
  };
  return never_matches(terms_in(written), terms_in(other), depth + 1);
}

}  // namespace shoal::grammar
