#include "shoal/grammar/schema.h"

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/json.h"

namespace shoal::grammar {
namespace {

// Enough for any usual layout, and too little for a model to get lost in.
constexpr std::string_view kSpace = "( |\n[ \t]{0,20})?";

void check_format_length(const Terms& terms) {
  if (terms.format == nullptr) return;
  const CountRange& written = terms.format->length;
  if (terms.length.fewest > written.fewest || terms.length.most < written.most) {
    fail_input("`format` {} takes {} to {} characters, which `minLength` and `maxLength` must allow",
               terms.format->name, written.fewest, written.most);
  }
}

}  // namespace

SchemaCompiler::SchemaCompiler(Rules& rules, const CallFormat* format)
    : rules_(&rules),
      format_(format),
      syntax_(format == nullptr || format->syntax == Syntax::kObject ? Syntax::kJson : format->syntax),
      numbers_(rules),
      space_(rules.pattern(kSpace, kReturn)),
      null_(rules.pattern(syntax_ == Syntax::kJson ? "null" : "null|None", kReturn)),
      boolean_(rules.pattern(has_python_words() ? "true|false|True|False" : "true|false", kReturn)) {}

StateId SchemaCompiler::compile(const Json& schema, Types types, const std::string& name) {
  reader_.emplace(schema, budget_);
  root_ = &schema;
  const StateId start = rules_->add_state();
  jobs_.push_back({.schema = &schema,
                   .state = start,
                   .place = "#",
                   .types = types,
                   .level = syntax_ == Syntax::kJson ? Level::kNested : Level::kArguments});
  try {
    for (; !jobs_.empty(); jobs_.pop_front()) run(jobs_.front());
  } catch (const InputError& error) {
    fail_input("{}, at {}: {}", name, place_, error.what());
  }
  return start;
}

StateId SchemaCompiler::value(const Json* schema, std::string_view step, Level level) {
  const auto [found, is_new] = values_.try_emplace({schema, level});
  if (is_new) {
    found->second = rules_->add_state();
    const std::string place = step.starts_with('#') ? std::string(step) : fmt::format("{}/{}", place_, step);
    jobs_.push_back(
        {.schema = schema, .state = found->second, .place = fmt::format("{:.200}", place), .level = level});
  }
  return found->second;
}

void SchemaCompiler::run(const Job& job) {
  place_ = job.place;
  level_ = job.level;
  Terms terms{.types = job.types, .is_narrowed = job.types != kAnyType};
  if (job.schema != nullptr) {
    const Json* target = terms.is_narrowed ? nullptr : reader_->alias(*job.schema);
    if (target != nullptr) {
      rules_->add_link(job.state, {value(target, job.schema->at("$ref").get<std::string>(), level_)});
      return;
    }
    reader_->add(*job.schema, terms);
  }
  if (terms.is_nullable && (job.types & kNull) != 0) rules_->add_link(job.state, {unquoted(null_)});
  add_alternatives(job.state, std::move(terms), 0);
}

void SchemaCompiler::add_alternatives(StateId state, Terms terms, int depth) {
  constexpr int kMaxUnions = 16;
  if (terms.any_of.empty()) {
    add_types(state, terms);
    return;
  }
  const Json& branches = *terms.any_of.back();
  terms.any_of.pop_back();
  if (depth == kMaxUnions)
    fail_input("`anyOf` and `oneOf` go round in a circle, or more than {} deep", kMaxUnions);
  if (branches.size() > kMaxChoices) fail_input("`anyOf` or `oneOf` has more than {} branches", kMaxChoices);
  budget_.spend(branches.size() *
                (terms.required.size() + terms.any_of.size() + (terms.values ? terms.values->size() : 0)));
  const bool is_one_of = std::erase(terms.one_of, &branches) > 0;
  terms.is_nullable = false;
  if (is_one_of) reader_->check_exclusive(branches, terms);
  const bool stands_alone = !terms.is_narrowed && terms.any_of.empty() && terms.required.empty();
  for (size_t i = 0; i < branches.size(); ++i) {
    if (stands_alone) {
      rules_->add_link(state,
                       {value(&branches[i], fmt::format("{}/{}", is_one_of ? "oneOf" : "anyOf", i), level_)});
      continue;
    }
    Terms branch = terms;
    reader_->add(branches[i], branch);
    add_alternatives(state, std::move(branch), depth + 1);
  }
}

void SchemaCompiler::add_types(StateId state, const Terms& terms) {
  const auto has = [&](Types type) { return (terms.types & type) != 0; };
  if (level_ == Level::kArguments) {
    if (terms.values)
      fail_input("`enum` or `const` for all the arguments cannot be enforced in the {} format",
                 format_->name);
    if (has(kObject)) rules_->add_link(state, {bare_object(terms)});
    return;
  }
  if (terms.values) {
    add_listed_values(state, terms);
    return;
  }
  const StateId other = is_in_tags() ? rules_->add_state() : state;
  if (has(kNull)) rules_->add_link(other, {null_});
  if (has(kBoolean)) rules_->add_link(other, {boolean_});
  if (has(kInteger)) rules_->add_link(other, {numbers_.number(terms.range, !has(kFraction))});
  if (has(kString)) {
    check_format_length(terms);
    for (const Quotes& way : quotes())
      rules_->add_link(state, {way.escapes == Escapes::kJson ? string(terms) : other_string(terms, way)});
  }
  if (has(kArray)) rules_->add_link(other, {array(terms)});
  if (has(kObject)) rules_->add_link(other, {syntax_ == Syntax::kGemma ? bare_object(terms) : object(terms)});
  if (other != state && terms.types != kString) rules_->add_link(state, {unquoted(other)});
}

void SchemaCompiler::add_listed_values(StateId state, const Terms& terms) {
  std::vector<std::pair<std::string, StateId>> choices;
  std::vector<std::string> strings;
  for (const Json* value : terms.allowed_values()) {
    const std::string text = dump_json(*value);
    budget_.spend(text.size());
    if (value->is_string() && syntax_ != Syntax::kJson) {
      strings.push_back(value->get<std::string>());
      continue;
    }
    choices.emplace_back(text, kReturn);
    if (has_python_words() && (value->is_null() || value->is_boolean()))
      choices.emplace_back(value->is_null() ? "None" : *value == true ? "True" : "False", kReturn);
  }
  if (!choices.empty()) rules_->add_link(state, {unquoted(rules_->one_of(choices))});
  if (strings.empty()) return;
  for (const Quotes& way : quotes()) rules_->add_link(state, {listed_strings(terms, strings, way)});
}

StateId SchemaCompiler::string(const Terms& terms) {
  if (terms.format == nullptr) {
    const auto [found, is_new] = strings_.try_emplace(terms.length);
    if (is_new) found->second = add_string(*rules_, terms.length);
    return found->second;
  }
  const auto [found, is_new] = formats_.try_emplace(terms.format);
  if (is_new) found->second = add_formatted_string(*rules_, *terms.format);
  return found->second;
}

StateId SchemaCompiler::comma(StateId next) { return rules_->literal(",", spaced(next)); }

// Each of prefixItems has states of its own. The items after them share a loop, which counts them.
StateId SchemaCompiler::array(const Terms& terms) {
  const auto [fewest, most] = terms.item_count;
  if (fewest > most) return rules_->add_state();
  const auto fixed = static_cast<uint32_t>(
      terms.prefix_items == nullptr ? 0 : std::min<size_t>(terms.prefix_items->size(), most));
  const StateId bracket = rules_->literal("]", kReturn);
  const StateId end = spaced(bracket);

  StateId item = rules_->add_state();
  if (fixed < most) {
    const CountRange rest = {.fewest = fewest - std::min(fewest, fixed),
                             .most = most == kUnlimited ? most : most - fixed};
    const StateId after = rules_->link(rest.enough(end));
    rules_->add_link(item, rest.one_more(rules_->call(value(terms.items, "items"), after)));
    rules_->add_link(after, {.target = comma(item), .below = rest.most});
  }
  for (uint32_t count = fixed; count > 0; --count) {
    const StateId after = count >= fewest ? rules_->either(comma(item), end) : comma(item);
    item = rules_->call(value(&(*terms.prefix_items)[count - 1], fmt::format("prefixItems/{}", count - 1)),
                        after);
  }
  return rules_->literal("[", spaced(fewest == 0 ? rules_->either(item, bracket) : item));
}

StateId SchemaCompiler::member_value(StateId value, StateId next) {
  return rules_->pattern(": ?", rules_->call(value, next));
}

// Members come in their order, and any others after them.
StateId SchemaCompiler::object(const Terms& terms) {
  const auto members = terms.members();
  const StateId brace = rules_->literal("}", kReturn);
  const StateId end = spaced(brace);

  StateId key = rules_->add_state();  // reads the next key, whichever that may be
  if (!terms.writes_only_named_keys()) {
    std::vector<std::string> names(members.size());
    std::ranges::transform(members, names.begin(), [](const auto& member) { return member.first; });
    const StateId name = names.empty() ? string({}) : add_string_other_than(*rules_, names);
    const StateId after = rules_->either(comma(key), end);
    rules_->add_link(key, {.target = member_value(value(terms.additional, "additionalProperties"), after),
                           .callee = name});
  }
  bool may_end = true;
  for (size_t i = members.size(); i-- > 0;) {
    const auto& [name, schema] = members[i];
    const StateId after = may_end ? rules_->either(comma(key), end) : comma(key);
    const StateId member =
        rules_->literal(quote_json(name), member_value(value(schema, "properties/" + name), after));
    const bool is_required = terms.required.contains(name);
    key = is_required ? member : rules_->either(member, key);
    may_end = may_end && !is_required;
  }
  return rules_->literal("{", spaced(may_end ? rules_->either(key, brace) : key));
}

}  // namespace shoal::grammar
