// The part of TermReader that says which keys an object may have, and which schemas hold for each.
#include <algorithm>

#include "shoal/base/json.h"
#include "shoal/grammar/terms.h"

namespace shoal::grammar {
namespace {

const Json& never() {
  static const Json kNever = false;
  return kNever;
}

const Json& or_empty(const Json* object) {
  static const Json kEmpty = Json::object();
  return object != nullptr ? *object : kEmpty;
}

void add_schema(Schemas& schemas, const Json* schema) {
  if (schema != nullptr && std::ranges::count(schemas, schema) == 0) schemas.push_back(schema);
}

}  // namespace

bool is_never(const Schemas& schemas) {
  return std::ranges::any_of(schemas, [](const Json* schema) { return *schema == false; });
}

bool Terms::has_key_patterns() const {
  return std::ranges::any_of(objects,
                             [](const ObjectShape& shape) { return !or_empty(shape.patterns).empty(); });
}

bool Terms::asks_for_other_keys() const {
  const auto has = [](const ObjectShape& shape) { return shape.additional != nullptr; };
  const auto bars = [&](const ObjectShape& shape) { return has(shape) && *shape.additional == false; };
  return std::ranges::none_of(objects, bars) && (objects.empty() || std::ranges::any_of(objects, has));
}

bool Terms::writes_only_named_keys() const {
  return !asks_for_other_keys() && !has_key_patterns() && key_schemas.empty() && property_count.fewest == 0;
}

const Json* TermReader::property(const ObjectShape& shape, const std::string& key) {
  budget_->spend(1);
  const auto [index, is_new] = properties_.try_emplace(shape.properties);
  if (is_new) {
    budget_->spend(10 * or_empty(shape.properties).size());
    for (const auto& [name, schema] : or_empty(shape.properties).items())
      index->second.emplace(name, &schema);
  }
  const auto found = index->second.find(key);
  return found == index->second.end() ? nullptr : found->second;
}

// Where validators would disagree on a pattern, the value keeps the schemas of both readings.
Schemas TermReader::schemas_of(const Terms& terms, const std::string& key) {
  Schemas schemas;
  for (const ObjectShape& shape : terms.objects) {
    const Json* named = property(shape, key);
    add_schema(schemas, named);
    bool is_described = named != nullptr;
    for (const auto& [pattern, schema] : or_empty(shape.patterns).items()) {
      budget_->spend(1 + schemas.size());
      if (!takes({.unmatched = {pattern}}, key)) add_schema(schemas, &schema);
      is_described = is_described || takes({.matched = {pattern}}, key);
    }
    if (!is_described) add_schema(schemas, shape.additional);
  }
  return schemas;
}

// The alternatives that `propertyNames` leaves.
std::vector<Terms> TermReader::key_terms(const Terms& terms) {
  std::vector<Terms> all = {of(terms.key_schemas)};
  for (size_t i = 0; i < all.size(); ++i) {
    if (!all[i].one_of.empty()) fail_input("`oneOf` cannot be enforced in `propertyNames`; use `anyOf`");
    if (all[i].any_of.empty()) continue;
    Terms shared = std::exchange(all[i], {.types = 0});
    const Json& branches = *shared.any_of.back();
    shared.any_of.pop_back();
    for (const Json& branch : branches) {
      if (all.size() > kMaxChoices) fail_input("`propertyNames` has more than {} alternatives", kMaxChoices);
      budget_->spend(shared.size());
      add(branch, all.emplace_back(shared));
    }
  }
  std::erase_if(all, [](const Terms& keys) { return (keys.types & kString) == 0; });
  return all;
}

std::vector<Member> TermReader::members(const Terms& terms) {
  const std::vector<Terms> keys = key_terms(terms);
  std::set<std::string> listed;
  std::vector<std::string> names;
  for (const ObjectShape& shape : terms.objects) {
    for (const auto& [name, schema] : or_empty(shape.properties).items()) names.push_back(name);
    budget_->spend(names.size());
  }
  for (const Terms& alternative : keys) {
    for (const Json* name : allowed_values(alternative)) {
      if (name->is_string() && listed.insert(name->get<std::string>()).second)
        names.push_back(name->get<std::string>());
    }
  }
  names.insert(names.end(), terms.required.begin(), terms.required.end());

  std::vector<Member> all;
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) continue;
    budget_->spend(20 + name.size() + keys.size());
    const auto takes_name = [&](const Terms& one) { return !one.values && keeps_terms(name, one); };
    const bool is_allowed = listed.contains(name) || std::ranges::any_of(keys, takes_name);
    all.push_back(
        {name, is_allowed ? schemas_of(terms, name) : Schemas{&never()}, terms.required.contains(name)});
  }
  return all;
}

// A key matches one pattern or none, so that it is plain which schemas hold for it.
OtherKeys TermReader::keys_matching(const Terms& terms, const std::string* wanted) {
  OtherKeys keys{.step = wanted != nullptr ? "patternProperties" : "additionalProperties"};
  if (wanted != nullptr) keys.text.matched.push_back(*wanted);
  for (const ObjectShape& shape : terms.objects) {
    const Json* own = shape.additional;
    for (const auto& [pattern, schema] : or_empty(shape.patterns).items()) {
      budget_->spend(10 + pattern.size());
      if (wanted != nullptr && pattern == *wanted) {
        own = &schema;
      } else {
        keys.text.unmatched.push_back(pattern);
      }
    }
    add_schema(keys.schemas, own);
  }
  return keys;
}

std::vector<OtherKeys> TermReader::other_keys(const Terms& terms, const std::vector<Member>& members) {
  std::vector<OtherKeys> kinds;
  for (const ObjectShape& shape : terms.objects) {
    for (const auto& [pattern, schema] : or_empty(shape.patterns).items())
      kinds.push_back(keys_matching(terms, &pattern));
  }
  if (terms.asks_for_other_keys() || (kinds.empty() && members.size() < terms.property_count.fewest))
    kinds.push_back(keys_matching(terms, nullptr));
  std::erase_if(kinds, [](const OtherKeys& keys) { return is_never(keys.schemas); });

  std::vector<OtherKeys> all;
  for (const Terms& names : key_terms(terms)) {
    if (names.values) continue;
    for (OtherKeys keys : kinds) {
      budget_->spend(20 * (1 + keys.text.unmatched.size()) + names.size());
      keys.length = names.length;
      std::ranges::copy(names.text().matched, std::back_inserter(keys.text.matched));
      for (const Member& member : members) {
        budget_->spend(4 + member.name.size());
        keys.text.other_than.push_back(member.name);
      }
      all.push_back(std::move(keys));
    }
  }
  return all;
}

}  // namespace shoal::grammar
