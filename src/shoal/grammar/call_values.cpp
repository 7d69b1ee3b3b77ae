// The part of SchemaCompiler that writes values as the formats of calls do, where that is not JSON.
#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/base/strings.h"
#include "shoal/grammar/schema.h"
#include "shoal/text/argument_types.h"
#include "shoal/text/call_scanner.h"

namespace shoal::grammar {

// In tags, an argument is read from the end of its key to the end of its tag.
StateId SchemaCompiler::unquoted(StateId value) {
  if (!is_in_tags()) return value;
  const StateId inside = rules_->call(value, closing({Escapes::kNone, format_->value_close}));
  return rules_->loose(format_->typed_key_close.empty() ? format_->key_close : format_->typed_key_close,
                       rules_->literal(format_->padding, inside));
}

std::vector<SchemaCompiler::Quotes> SchemaCompiler::quotes() const {
  if (syntax_ == Syntax::kJson) return {{Escapes::kJson, "\""}};
  if (syntax_ == Syntax::kGemma) return {{Escapes::kNone, format_->quote}};
  if (is_in_tags()) return {{Escapes::kNone, format_->value_close}};
  std::vector<Quotes> ways = {{Escapes::kJson, "\""}, {Escapes::kPython, "'"}};
  for (Quotes& way : ways) {
    if (level_ == Level::kArgument && way.mark == format_->quote) way.escapes = Escapes::kNone;
  }
  return ways;
}

StateId SchemaCompiler::opening(const Quotes& quotes, StateId next) {
  if (!is_in_tags()) return rules_->marker(quotes.mark, next);
  return rules_->loose(format_->key_close, rules_->literal(format_->padding, next));
}

StateId SchemaCompiler::closing(const Quotes& quotes) {
  return rules_->literal(is_in_tags() ? format_->padding : "", rules_->marker(quotes.mark, kReturn));
}

// A string that spelt another value would be read as that, which might break the schema.
std::string_view SchemaCompiler::barred_starts(const Terms& terms) const {
  if (!is_in_tags() || !format_->typed_key_close.empty()) return "";
  const bool is_mixed =
      terms.is_narrowed && (terms.types & (kInteger | kArray | kObject)) != 0 && !terms.values;
  return is_mixed || level_ == Level::kMixedArgument ? " \t\r\n-0123456789[({" : "";
}

StateId SchemaCompiler::listed_strings(const Terms& terms, const std::vector<std::string>& strings,
                                       const Quotes& quotes) {
  const StateId end = closing(quotes);
  std::vector<std::pair<std::string, StateId>> choices;
  for (const std::string& text : strings) {
    const bool fits =
        text.find(quotes.mark) == std::string::npos && text.find_first_of(barred_starts(terms)) != 0;
    if (!fits && quotes.escapes != Escapes::kJson) continue;
    const std::string quoted = quote_json(text);
    choices.emplace_back(quotes.escapes == Escapes::kNone ? text : quoted.substr(1, quoted.size() - 2), end);
  }
  return opening(quotes, rules_->one_of(choices));
}

StateId SchemaCompiler::other_string(const Terms& terms, const Quotes& quotes) {
  const std::string_view barred = barred_starts(terms);
  const auto [found, is_new] =
      other_strings_.try_emplace({terms.length, terms.format, quotes.mark, level_, barred.empty()});
  if (!is_new) return found->second;
  StateId text = kNoState;
  if (terms.format != nullptr) {
    text = rules_->pattern(terms.format->pattern, closing(quotes));
  } else if (quotes.mark.size() == 1 || terms.length != CountRange()) {
    const OtherText kind{quotes.mark.front(), quotes.escapes == Escapes::kPython, barred};
    text = add_other_text(*rules_, terms.length, kind, closing(quotes));
  } else {
    text = add_text_until(*rules_, quotes.mark, kReturn);
    if (!barred.empty()) text = add_text_not_starting(*rules_, text, barred);
  }
  return found->second = opening(quotes, text);
}

// From the end of a key.
StateId SchemaCompiler::bare_value(const std::string& key, const Json* schema, const std::string& step,
                                   StateId next) {
  if (syntax_ == Syntax::kTags) {
    const Level level = ArgumentTypes(*root_, key).is_mixed() ? Level::kMixedArgument : Level::kArgument;
    return rules_->call(value(schema, step, level), next);
  }
  const Level level = level_ == Level::kArguments ? Level::kArgument : Level::kNested;
  return rules_->literal(format_->key_close, rules_->call(value(schema, step, level), next));
}

// The arguments of a call, or one of Gemma's objects. Keys that the schema does not name come only if it
// names none.
StateId SchemaCompiler::bare_object(const Terms& terms) {
  auto members = terms.members();
  if (syntax_ == Syntax::kGemma)
    std::ranges::sort(members, {}, [](const auto& member) { return ascii_lower(member.first); });
  const bool is_call = level_ == Level::kArguments;
  const StateId end = rules_->literal(is_call ? "" : "}", kReturn);
  const auto then = [&](StateId key) {
    return rules_->loose(format_->comma, rules_->marker(format_->key_open, key));
  };

  StateId key = rules_->add_state();  // reads the next key, whichever that may be
  if (members.empty() && !terms.writes_only_named_keys()) {
    const StateId after =
        bare_value("", terms.additional, "additionalProperties", rules_->either(then(key), end));
    rules_->add_link(key, {rules_->pattern("[A-Za-z0-9_][-A-Za-z0-9_]{0,63}", after)});
  }
  bool may_end = true;
  for (size_t i = members.size(); i-- > 0;) {
    const auto& [name, schema] = members[i];
    if (!is_bare_name(name, format_->key_close))
      fail_input("the property {:.80} cannot be written in the {} format", quote_json(name), format_->name);
    const StateId after = may_end ? rules_->either(then(key), end) : then(key);
    const StateId member = rules_->literal(name, bare_value(name, schema, "properties/" + name, after));
    const bool is_required = terms.required.contains(name);
    key = is_required ? member : rules_->either(member, key);
    may_end = may_end && !is_required;
  }
  key = rules_->marker(format_->key_open, key);
  return rules_->literal(is_call ? "" : "{", may_end ? rules_->either(key, end) : key);
}

}  // namespace shoal::grammar
