// Only methods that change nothing: transformers' sandbox refuses the others too.
#include <algorithm>
#include <array>

#include "shoal/jinja/builtins.h"
#include "shoal/jinja/strings.h"

namespace shoal::jinja {
namespace {

template <Ends kEnds>
Value strip_method(const Call& call) {
  return Value(strip(call.self.text(), call[0], kEnds));
}

template <Case kCase>
Value case_method(const Call& call) {
  return Value(change_case(call.self.text(), kCase));
}

template <Ends kEnd>
Value has_affix(const Call& call) {
  const std::string_view text = call.self.text().view();
  const Items affixes = call[0].is(Type::list) ? call[0].list().items : Items{call[0]};
  return Value(std::ranges::any_of(affixes, [&](const Value& affix) {
    call.budget->spend(affix.cost());
    return kEnd == Ends::left ? text.starts_with(affix.text().view()) : text.ends_with(affix.text().view());
  }));
}

template <Ends kEnd>
Value without_affix(const Call& call) {
  const Text& text = call.self.text();
  const size_t size = has_affix<kEnd>(call).truth() ? call[0].text().size() : 0;
  return Value(kEnd == Ends::left ? text.slice(size) : text.slice(0, text.size() - size));
}

// find() and rfind(): the characters before the part, or -1.
template <Ends kEnd>
Value position_of_part(const Call& call) {
  const Text& text = call.self.text();
  if (call[0].text().size() == 0) return Value::count(kEnd == Ends::left ? 0 : count_characters(text.view()));
  const Items pieces = (kEnd == Ends::left ? split : split_from_right)(text, call[0], 1, *call.budget);
  return pieces.size() == 1 ? Value(int64_t{-1}) : Value::count(count_characters(pieces[0].text().view()));
}

Value count_parts(const Call& call) {
  if (call[0].text().size() == 0) return Value::count(count_characters(call.self.text().view()) + 1);
  return Value::count(split(call.self.text(), call[0], -1, *call.budget).size() - 1);
}

Value join_method(const Call& call) {
  const Items items = items_of(call[0], *call.budget);
  if (!std::ranges::all_of(items, [](const Value& item) { return item.is(Type::text); })) {
    fail_input("the method 'join' takes only strings");
  }
  return Value(join(items, call.self.text()));
}

Value format_method(const Call& call) {
  call.budget->spend(call.self.cost() * call.keywords.size());
  return Value(format_with_braces(call.self.text(), call.arguments, call.keywords));
}

Value is_all_digits(const Call& call) {
  return Value(call.self.truth() &&
               call.self.text().view().find_first_not_of("0123456789") == std::string::npos);
}

constexpr auto kStringMethods = std::to_array<Builtin>({
    {"strip", "chars", strip_method<Ends::both>},
    {"lstrip", "chars", strip_method<Ends::left>},
    {"rstrip", "chars", strip_method<Ends::right>},
    {"startswith", "prefix", has_affix<Ends::left>},
    {"endswith", "suffix", has_affix<Ends::right>},
    {"removeprefix", "prefix", without_affix<Ends::left>},
    {"removesuffix", "suffix", without_affix<Ends::right>},
    {"lower", "", case_method<Case::lower>},
    {"upper", "", case_method<Case::upper>},
    {"capitalize", "", case_method<Case::capitalized>},
    {"title", "", case_method<Case::title>},
    {"find", "sub", position_of_part<Ends::left>},
    {"rfind", "sub", position_of_part<Ends::right>},
    {"count", "sub", count_parts},
    {"join", "iterable", join_method},
    {"isdigit", "", is_all_digits},
    {"isspace", "",
     [](const Call& c) { return Value(c.self.truth() && kept_by_strip(c.self.text().view()).end == 0); }},
    {"split", "sep maxsplit",
     [](const Call& c) { return Value(split(c.self.text(), c[0], c.integer_or(1, -1), *c.budget)); }},
    {"rsplit", "sep maxsplit",
     [](const Call& c) {
       return Value(split_from_right(c.self.text(), c[0], c.integer_or(1, -1), *c.budget));
     }},
    {"splitlines", "", [](const Call& c) { return Value(split_lines(c.self.text(), *c.budget)); }},
    {"replace", "old new count",
     [](const Call& c) {
       return Value(replace(c.self.text(), c[0], c[1].text(), c.integer_or(2, -1), *c.budget));
     }},
    {"format", "*", format_method},
});

Value get_method(const Call& call) {
  if (const Value* value = call.self.dict().find(call[0])) return *value;
  return call.arguments.size() > 1 ? call[1] : Value::none();
}

Value values_method(const Call& call) {
  Items values;
  for (const auto& entry : call.self.dict().entries) values.push_back(entry.second);
  return Value(std::move(values), ListKind::view);
}

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"get", "key default", get_method},
    {"items", "", [](const Call& c) { return Value(pairs_of(c.self), ListKind::view); }},
    {"keys", "", [](const Call& c) { return Value(items_of(c.self, *c.budget), ListKind::view); }},
    {"values", "", values_method},
    {"copy", "", [](const Call& c) { return c.self; }},
});

Value index_method(const Call& call) {
  const Items& items = call.self.list().items;
  for (size_t i = 0; i < items.size(); ++i) {
    if (equal(items[i], call[0], *call.budget)) return Value::count(i);
  }
  fail_input("the value is not in the list");
}

Value count_items(const Call& call) {
  return Value::count(std::ranges::count_if(
      call.self.list().items, [&](const Value& item) { return equal(item, call[0], *call.budget); }));
}

constexpr auto kListMethods = std::to_array<Builtin>({
    {"index", "value", index_method},
    {"count", "value", count_items},
    {"copy", "", [](const Call& c) { return c.self; }},
});

Value cycle_method(const Call& call) {
  if (call.arguments.empty()) fail_input("'cycle' needs values");
  return call[call.self.loop().index % call.arguments.size()];
}

constexpr auto kLoopMethods = std::to_array<Builtin>({{"cycle", "*", cycle_method}});

}  // namespace

const Builtin* find_method(const Value& object, std::string_view name) {
  if (object.is(Type::text)) return find_builtin(kStringMethods, name);
  if (object.is(Type::dict)) return find_builtin(kDictMethods, name);
  if (object.is(Type::list)) return find_builtin(kListMethods, name);
  return object.is(Type::loop) ? find_builtin(kLoopMethods, name) : nullptr;
}

}  // namespace shoal::jinja
