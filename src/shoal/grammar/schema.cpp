#include "shoal/grammar/schema.h"

#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/json.h"

namespace shoal::grammar {
namespace {

// Enough for any usual layout, and too little for a model to get lost in.
constexpr std::string_view kSpace = "( |\n[ \t]{0,20})?";

// As NumberRules writes it where each value has one spelling.
std::string dump_item(const Json& value) {
  const std::string text = dump_json(value);
  if (value.is_structured() || (value.is_number() && text.find('e') != std::string::npos))
    fail_input("{:.40} in `enum` or `const` cannot be combined with `uniqueItems`", text);
  if (value.is_number() && value == 0) return "0";
  return value.is_number() && text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
}

}  // namespace

SchemaCompiler::SchemaCompiler(Rules& rules, const CallFormat* format)
    : rules_(&rules),
      format_(format),
      syntax_(format == nullptr || format->syntax == Syntax::kObject ? Syntax::kJson : format->syntax),
      numbers_(rules),
      patterns_(rules),
      space_(rules.pattern(kSpace, kReturn)) {}

StateId SchemaCompiler::compile(const Json& schema, Types types, const std::string& name) {
  reader_.emplace(schema, budget_, dfas_);
  name_ = name;
  root_ = &schema;
  const StateId start = rules_->add_state();
  jobs_.push_back({.schemas = {&schema},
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

StateId SchemaCompiler::value(const Schemas& schemas, std::string_view step, Level level) {
  budget_.spend(schemas.size());
  const auto [found, is_new] = values_.try_emplace({schemas, level});
  if (is_new) {
    constexpr size_t kStepsForAJob = 40;
    budget_.spend(kStepsForAJob);
    found->second = rules_->add_state();
    const std::string place = step.starts_with('#') ? std::string(step) : fmt::format("{}/{}", place_, step);
    jobs_.push_back(
        {.schemas = schemas, .state = found->second, .place = fmt::format("{:.200}", place), .level = level});
  }
  return found->second;
}

void SchemaCompiler::promise(StateId state, uint32_t count, std::string_view keyword) {
  constexpr size_t kStepsForAPromise = 100;
  budget_.spend(kStepsForAPromise);
  rules_->promises.push_back(
      {state, count,
       fmt::format("{}, at {}: {} may ask for more than can be written", name_, place_, keyword)});
}

void SchemaCompiler::run(const Job& job) {
  place_ = job.place;
  level_ = job.level;
  const bool is_single = job.schemas.size() == 1;
  const Json* target = is_single && job.types == kAnyType ? reader_->alias(*job.schemas[0]) : nullptr;
  if (target != nullptr) {
    rules_->add_link(job.state, {value({target}, job.schemas[0]->at("$ref").get<std::string>(), level_)});
    return;
  }
  Terms terms = reader_->of(job.schemas);
  terms.types &= job.types;
  terms.is_narrowed = terms.is_narrowed || job.types != kAnyType;
  if (terms.is_nullable && is_single && (job.types & kNull) != 0)
    rules_->add_link(job.state, {unquoted(words(kNull))});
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
  budget_.spend(branches.size() * terms.size());
  const bool is_one_of = std::erase(terms.one_of, &branches) > 0;
  terms.is_nullable = false;
  if (is_one_of) reader_->check_exclusive(branches, terms);
  const bool stands_alone = !terms.is_narrowed && terms.any_of.empty() && terms.required.empty();
  for (size_t i = 0; i < branches.size(); ++i) {
    if (stands_alone) {
      rules_->add_link(
          state, {value({&branches[i]}, fmt::format("{}/{}", is_one_of ? "oneOf" : "anyOf", i), level_)});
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
    if (has(kObject)) rules_->add_link(state, {object(terms)});
    return;
  }
  if (terms.values) {
    add_listed_values(state, terms);
    return;
  }
  const StateId other = is_in_tags() ? rules_->add_state() : state;
  if (has(kNull)) rules_->add_link(other, {words(kNull)});
  if (has(kBoolean)) rules_->add_link(other, {words(kBoolean)});
  if (has(kInteger))
    rules_->add_link(other, {numbers_.number(terms.range, !has(kFraction), level_ == Level::kItem)});
  if (has(kString)) add_strings(state, terms);
  if (has(kArray)) rules_->add_link(other, {array(terms)});
  if (has(kObject)) rules_->add_link(other, {object(terms)});
  if (other != state && terms.types != kString) rules_->add_link(state, {unquoted(other)});
}

StateId SchemaCompiler::words(Types type) {
  std::string_view source = has_python_words() ? "true|false|True|False" : "true|false";
  if (type == kNull) source = syntax_ == Syntax::kJson || level_ == Level::kItem ? "null" : "null|None";
  const auto [found, is_new] = words_.try_emplace(source);
  if (is_new) found->second = rules_->pattern(source, kReturn);
  return found->second;
}

void SchemaCompiler::add_listed_values(StateId state, const Terms& terms) {
  std::vector<std::pair<std::string, StateId>> choices;
  std::vector<std::string> strings;
  for (const Json* value : reader_->allowed_values(terms)) {
    const std::string text = level_ == Level::kItem ? dump_item(*value) : dump_json(*value);
    budget_.spend(text.size());
    if (level_ == Level::kItem) rules_->listed_item_bytes += text.size();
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

void SchemaCompiler::add_strings(StateId state, const Terms& terms) {
  bool is_written = terms.length.fewest > terms.length.most;
  for (const Quotes& way : quotes()) {
    const StateId text = string(terms, way);
    if (text != kNoState) rules_->add_link(state, {text});
    is_written = is_written || text != kNoState;
  }
  // Where a start is barred, the value may have another type instead.
  if (is_written || !barred_starts(terms).empty()) return;
  fail_input("no string that can be written{} keeps `pattern`, `format`, `minLength` and `maxLength`",
             syntax_ == Syntax::kJson ? "" : fmt::format(" in the {} format", format_->name));
}

// With its quotes; kNoState if its patterns leave none.
StateId SchemaCompiler::string(const Terms& terms, const Quotes& quotes) {
  const std::string_view barred = barred_starts(terms);
  const TextTerms text = terms.text();
  if (!text.matched.empty()) return patterned_string(dfas_.of(text), terms.length, quotes, barred);
  const auto [found, is_new] = strings_.try_emplace({nullptr, terms.length, quotes, level_, barred.empty()});
  if (!is_new) return found->second;
  return found->second = quotes.escapes == Escapes::kJson
                             ? add_string(*rules_, terms.length, level_ == Level::kItem)
                             : other_string(terms, quotes);
}

StateId SchemaCompiler::patterned_string(const Dfa& dfa, CountRange length, const Quotes& quotes,
                                         std::string_view barred) {
  const auto [found, is_new] = strings_.try_emplace({&dfa, length, quotes, level_, barred.empty()});
  if (!is_new) return found->second;
  const Spelling spelling{quotes.escapes, quotes.mark.substr(0, quotes.escapes == Escapes::kNone ? 1 : 0),
                          barred};
  const StateId text = patterns_.text(dfa, length, spelling, closing(quotes));
  return found->second = text == kNoState ? text : opening(quotes, text);
}

StateId SchemaCompiler::comma(StateId next) {
  return rules_->literal(level_ == Level::kItem ? ", " : ",", spaced(next));
}

StateId SchemaCompiler::bracket(std::string_view text, bool is_watched, StateId next) {
  if (!is_watched) return rules_->literal(text, next);
  return rules_->call(rules_->literal(text, kReturn), rules_->after(Role::kBracket, next));
}

StateId SchemaCompiler::unique_items(const Terms& terms) {
  if (level_ == Level::kItem) fail_input("`uniqueItems` cannot be enforced inside another");
  if (terms.prefix_size() > 0) fail_input("`uniqueItems` cannot be enforced together with `prefixItems`");
  const CountRange count = {terms.item_count.fewest, std::min(terms.item_count.most, kMaxUniqueItems)};
  if (count.fewest > count.most)
    fail_input("`uniqueItems` cannot be enforced for more than {} items", kMaxUniqueItems);
  rules_->has_unique_items = true;
  const StateId any = value(terms.item_schemas(0), "items", Level::kItem);
  if (count.fewest > 1) promise(any, count.fewest, "`minItems` with `uniqueItems`");

  const StateId close = bracket("]", /*is_watched=*/true, kReturn);
  const StateId after = rules_->link(count.enough(spaced(close)));
  const StateId item = rules_->link(count.one_more(rules_->call(any, rules_->after(Role::kItem, after))));
  rules_->add_link(
      after, {.target = rules_->after(Role::kComma, item), .callee = comma(kReturn), .below = count.most});
  return bracket("[", /*is_watched=*/true, spaced(count.fewest == 0 ? rules_->either(item, close) : item));
}

// Each of prefixItems has states of its own. The items after them share a loop, which counts them.
StateId SchemaCompiler::array(const Terms& terms) {
  const auto [fewest, most] = terms.item_count;
  if (fewest > most) return rules_->add_state();
  if (terms.has_unique_items && most > 1) return unique_items(terms);
  const auto fixed = static_cast<uint32_t>(std::min<size_t>(terms.prefix_size(), most));
  const StateId close = rules_->literal("]", kReturn);
  const StateId end = spaced(close);

  StateId item = rules_->add_state();
  if (fixed < most) {
    const CountRange rest = {.fewest = fewest - std::min(fewest, fixed),
                             .most = most == kUnlimited ? most : most - fixed};
    const StateId after = rules_->link(rest.enough(end));
    rules_->add_link(item,
                     rest.one_more(rules_->call(value(terms.item_schemas(fixed), "items", nested()), after)));
    rules_->add_link(after, {.target = comma(item), .below = rest.most});
  }
  for (uint32_t count = fixed; count > 0; --count) {
    const StateId after = count >= fewest ? rules_->either(comma(item), end) : comma(item);
    item = rules_->call(
        value(terms.item_schemas(count - 1), fmt::format("prefixItems/{}", count - 1), nested()), after);
  }
  return rules_->literal("[", spaced(fewest == 0 ? rules_->either(item, close) : item));
}

}  // namespace shoal::grammar
