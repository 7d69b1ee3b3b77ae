#include <array>

#include "shoal/jinja/builtins.h"
#include "shoal/jinja/operators.h"
#include "shoal/jinja/strings.h"

namespace shoal::jinja {
namespace {

template <Type kType>
Value has_type(const Call& call) {
  return Value(call.self.is(kType));
}

Value compares(std::string_view symbol, const Call& call) {
  return Value(apply_comparison(symbol, call.self, call[0], *call.budget));
}

Value leaves_remainder(const Call& call, const Value& divisor, double remainder) {
  return Value(apply_operator("%", call.self, divisor, *call.budget).real() == remainder);
}

Value is_iterable(const Call& call) {
  const Value& value = call.self;
  return Value(!value.is_defined() || value.is(Type::text) || value.is(Type::list) || value.is(Type::dict));
}

Value is_indexable(const Call& call) {
  return call.self.is(Type::list) ? Value(call.self.list().kind <= ListKind::tuple) : is_iterable(call);
}

Value has_only_case(const Call& call, Case wanted, Case other) {
  const Text text = call.text_of(call.self);
  return Value(change_case(text, wanted).view() == text.view() &&
               change_case(text, other).view() != text.view());
}

Value is_same(const Call& call) {
  if (call.self.type() != call[0].type()) return Value(false);
  if (call.self.is(Type::list)) return Value(&call.self.list() == &call[0].list());
  if (call.self.is(Type::dict)) return Value(&call.self.dict() == &call[0].dict());
  return compares("==", call);
}

constexpr auto kValueTests = std::to_array<Builtin>({
    {"defined", "", [](const Call& c) { return Value(c.self.is_defined()); }},
    {"undefined", "", has_type<Type::undefined>},
    {"none", "", has_type<Type::none>},
    {"string", "", has_type<Type::text>},
    {"mapping", "", has_type<Type::dict>},
    {"boolean", "", has_type<Type::boolean>},
    {"integer", "", has_type<Type::integer>},
    {"float", "", has_type<Type::real>},
    {"number", "", [](const Call& c) { return Value(c.self.is_number()); }},
    {"callable", "", [](const Call& c) { return Value(c.self.is(Type::function) || !c.self.is_defined()); }},
    {"iterable", "", is_iterable},
    {"sequence", "", is_indexable},
    {"true", "", [](const Call& c) { return Value(c.self.is(Type::boolean) && c.self.truth()); }},
    {"false", "", [](const Call& c) { return Value(c.self.is(Type::boolean) && !c.self.truth()); }},
    {"lower", "", [](const Call& c) { return has_only_case(c, Case::lower, Case::upper); }},
    {"upper", "", [](const Call& c) { return has_only_case(c, Case::upper, Case::lower); }},
    {"even", "", [](const Call& c) { return leaves_remainder(c, Value::count(2), 0); }},
    {"odd", "", [](const Call& c) { return leaves_remainder(c, Value::count(2), 1); }},
    {"divisibleby", "num", [](const Call& c) { return leaves_remainder(c, c[0], 0); }},
    {"sameas", "other", is_same},
    {"in", "seq", [](const Call& c) { return compares("in", c); }},
    {"==", "other", [](const Call& c) { return compares("==", c); }},
    {"eq", "other", [](const Call& c) { return compares("==", c); }},
    {"equalto", "other", [](const Call& c) { return compares("==", c); }},
    {"!=", "other", [](const Call& c) { return compares("!=", c); }},
    {"ne", "other", [](const Call& c) { return compares("!=", c); }},
    {"<", "other", [](const Call& c) { return compares("<", c); }},
    {"lt", "other", [](const Call& c) { return compares("<", c); }},
    {"lessthan", "other", [](const Call& c) { return compares("<", c); }},
    {"<=", "other", [](const Call& c) { return compares("<=", c); }},
    {"le", "other", [](const Call& c) { return compares("<=", c); }},
    {">", "other", [](const Call& c) { return compares(">", c); }},
    {"gt", "other", [](const Call& c) { return compares(">", c); }},
    {"greaterthan", "other", [](const Call& c) { return compares(">", c); }},
    {">=", "other", [](const Call& c) { return compares(">=", c); }},
    {"ge", "other", [](const Call& c) { return compares(">=", c); }},
});

}  // namespace

std::span<const Builtin> value_tests() { return kValueTests; }

}  // namespace shoal::jinja
