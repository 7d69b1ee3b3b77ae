// The part of SchemaCompiler that writes objects: JSON's, Gemma's, and the arguments of a call.
#include <algorithm>
#include <ranges>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/strings.h"
#include "shoal/grammar/schema.h"
#include "shoal/text/call_scanner.h"

namespace shoal::grammar {

// From the end of a key.
StateId SchemaCompiler::member_value(const std::string& key, const Schemas& schemas, const std::string& step,
                                     StateId next) {
  const StateId read = rules_->call(value(schemas, step, member_level(key)), next);
  if (!has_bare_keys()) return rules_->pattern(level_ == Level::kItem ? ": " : ": ?", read);
  return syntax_ == Syntax::kTags ? read : rules_->literal(format_->key_close, read);
}

StateId SchemaCompiler::named_key(const std::string& name, StateId next) {
  if (!has_bare_keys()) return rules_->literal(quote_json(name), next);
  if (!is_bare_name(name, format_->key_close))
    fail_input("the property {:.80} cannot be written in the {} format", quote_json(name), format_->name);
  return rules_->literal(name, next);
}

// Reads the key and returns; kNoState if there is none.
StateId SchemaCompiler::other_key(OtherKeys keys, bool has_one_spelling) {
  if (has_bare_keys()) {
    keys.text.matched.emplace_back("^[A-Za-z0-9_][-A-Za-z0-9_]{0,63}$");
    return patterns_.text(dfas_.of(keys.text), keys.length, {Escapes::kNone}, kReturn);
  }
  if (!has_one_spelling && keys.text.matched.empty() && keys.text.unmatched.empty() &&
      keys.length == CountRange())
    return keys.text.other_than.empty() ? string({}, {Escapes::kJson, "\""})
                                        : add_string_other_than(*rules_, keys.text.other_than);
  return patterned_string(dfas_.of(keys.text), keys.length, {Escapes::kJson, "\""}, "");
}

// What follows a member. `key` reads the next one.
StateId SchemaCompiler::after_member(const ObjectPlan& plan, StateId key, bool may_end) {
  const StateId next =
      has_bare_keys() ? rules_->loose(format_->comma, rules_->marker(format_->key_open, key)) : comma(key);
  const StateId state = rules_->link({.target = next, .below = plan.count.most});
  if (may_end) rules_->add_link(state, plan.count.enough(plan.end));
  return state;
}

// Lets `key` read the members that the schema does not name. False if there are none.
bool SchemaCompiler::add_other_members(const ObjectPlan& plan, StateId key) {
  const StateId after = after_member(plan, key, /*may_end=*/true);
  const StateId any_name = rules_->add_state();
  for (const OtherKeys& keys : plan.others) {
    const StateId name = other_key(keys, level_ == Level::kItem || plan.lacking > 1);
    if (name == kNoState) continue;
    rules_->add_link(any_name, {name});
    const StateId rest = member_value("", keys.schemas, keys.step, after);
    if (plan.lacking > 0) promise(value(keys.schemas, keys.step, member_level("")), 1, "`minProperties`");
    Link link = plan.count.one_more(rest);
    link.callee = name;
    if (plan.lacking > 1) {
      // A key that came twice would count once.
      Link distinct = link;
      distinct.target = rules_->after(Role::kItem, rest);
      distinct.below = link.at_least = plan.count.fewest;
      rules_->add_link(key, distinct);
    }
    rules_->add_link(key, link);
  }
  if (rules_->states[any_name].links.empty()) return false;
  if (plan.lacking > 1) promise(any_name, plan.lacking, "`minProperties`");
  return true;
}

// What reads the first key; kNoState if the counts cannot be met. The counter counts members, and a member
// may be written or left out only if those after it can still bring the count within its limits.
StateId SchemaCompiler::first_key(const ObjectPlan& plan) {
  StateId key = rules_->add_state();
  const bool has_others = !plan.others.empty() && add_other_members(plan, key);
  if (!has_others && plan.members.size() < plan.count.fewest) return kNoState;
  uint32_t required = 0;
  uint32_t later = 0;
  for (const auto& [name, schemas, is_required] : plan.members | std::views::reverse) {
    const std::string step = "properties/" + name;
    const StateId rest = member_value(name, schemas, step, after_member(plan, key, required == 0));
    Link write = plan.count.one_more(named_key(name, rest));
    if (write.below != kUnlimited) write.below -= required;
    const Link skip = {.target = key,
                       .at_least = has_others ? 0 : std::max(plan.count.fewest, later) - later};
    key = rules_->link(write);
    if (!is_required) rules_->add_link(key, skip);
    if (!is_required && plan.lacking > 0)
      promise(value(schemas, step, member_level(name)), 1, "`minProperties`");
    required += is_required ? 1 : 0;
    ++later;
  }
  return key;
}

SchemaCompiler::ObjectPlan SchemaCompiler::plan_object(const Terms& terms) {
  ObjectPlan plan{.members = reader_->members(terms), .count = terms.property_count};
  // A bare key, or one in a unique item, comes unnamed only if the schema names none.
  if (plan.members.empty() || (!has_bare_keys() && level_ != Level::kItem))
    plan.others = reader_->other_keys(terms, plan.members);
  std::erase_if(plan.members, [&](const Member& member) {
    if (!is_never(member.schemas)) return false;
    if (member.is_required && rules_->contradiction.empty())
      rules_->contradiction =
          fmt::format("at {}, {:.80} is required but not allowed", place_, quote_json(member.name));
    return !member.is_required;
  });
  // An item has one spelling only if its keys have one order.
  if (level_ == Level::kItem) std::ranges::sort(plan.members, {}, &Member::name);
  if (level_ == Level::kItem && !plan.others.empty()) plan.count.most = std::min(plan.count.most, 1U);
  if (syntax_ == Syntax::kGemma)
    std::ranges::stable_sort(plan.members, {}, [](const Member& member) { return ascii_lower(member.name); });
  const auto required = static_cast<uint32_t>(terms.required.size());
  plan.lacking = std::max(plan.count.fewest, required) - required;

  if (level_ == Level::kArguments && syntax_ == Syntax::kTags && terms.has_key_patterns())
    fail_input("`patternProperties` for the arguments cannot be enforced in the {} format", format_->name);
  if (plan.lacking <= 1 || plan.others.empty()) return plan;
  if (level_ == Level::kArguments)
    fail_input("`minProperties` for the arguments cannot be enforced in the {} format", format_->name);
  if (level_ == Level::kItem) fail_input("`minProperties` cannot be enforced inside `uniqueItems`");
  if (plan.count.fewest > kMaxDistinctKeys)
    fail_input("`minProperties` cannot be enforced above {}", kMaxDistinctKeys);
  rules_->most_distinct_keys = std::max(rules_->most_distinct_keys, plan.count.fewest);
  return plan;
}

// Members come in their order, and any others after them.
StateId SchemaCompiler::object(const Terms& terms) {
  ObjectPlan plan = plan_object(terms);
  if (std::max<size_t>(plan.count.fewest, terms.required.size()) > plan.count.most)
    return rules_->add_state();
  const bool is_watched = plan.lacking > 1 && !plan.others.empty();
  const auto brace = [&](std::string_view text, StateId next) {
    return level_ == Level::kArguments ? next : bracket(text, is_watched, next);
  };
  const StateId close = brace("}", kReturn);
  plan.end = has_bare_keys() ? close : spaced(close);
  StateId inside = first_key(plan);
  if (inside == kNoState) return rules_->add_state();
  if (has_bare_keys()) inside = rules_->marker(format_->key_open, inside);
  if (terms.required.empty() && plan.count.fewest == 0)
    inside = plan.count.most == 0 ? close : rules_->either(inside, close);
  return brace("{", has_bare_keys() ? inside : spaced(inside));
}

}  // namespace shoal::grammar
