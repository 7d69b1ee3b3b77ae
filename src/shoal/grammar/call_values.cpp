// The part of SchemaCompiler that writes values as the formats of calls do, where that is not JSON.
#include "shoal/base/json.h"
#include "shoal/grammar/schema.h"
#include "shoal/text/argument_types.h"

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
  if (level_ == Level::kItem) return {{Escapes::kJson, "\""}};
  std::vector<Quotes> ways = {{Escapes::kJson, "\""}, {Escapes::kPython, "'"}};
  for (Quotes& way : ways) {
    if (level_ == Level::kArgument && way.mark == format_->quote) way.escapes = Escapes::kNone;
  }
  return ways;
}

StateId SchemaCompiler::opening(const Quotes& quotes, StateId next) {
  if (!is_in_tags() || quotes.escapes != Escapes::kNone) return rules_->marker(quotes.mark, next);
  return rules_->loose(format_->key_close, rules_->literal(format_->padding, next));
}

StateId SchemaCompiler::closing(const Quotes& quotes) {
  const bool is_bare = is_in_tags() && quotes.escapes == Escapes::kNone;
  return rules_->literal(is_bare ? format_->padding : "", rules_->marker(quotes.mark, kReturn));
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
  StateId text = kNoState;
  if (quotes.mark.size() == 1 || terms.length != CountRange()) {
    const OtherText kind{quotes.mark.front(), quotes.escapes == Escapes::kPython, barred};
    text = add_other_text(*rules_, terms.length, kind, closing(quotes));
  } else {
    text = add_text_until(*rules_, quotes.mark, kReturn);
    if (!barred.empty()) text = add_text_not_starting(*rules_, text, barred);
  }
  return opening(quotes, text);
}

SchemaCompiler::Level SchemaCompiler::member_level(const std::string& key) const {
  if (level_ != Level::kArguments) return nested();
  return syntax_ == Syntax::kTags && ArgumentTypes(*root_, key).is_mixed() ? Level::kMixedArgument
                                                                           : Level::kArgument;
}

}  // namespace shoal::grammar
