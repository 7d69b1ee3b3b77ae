#include <array>
#include <cmath>
#include <optional>

#include "shoal/base/strings.h"
#include "shoal/jinja/builtins.h"
#include "shoal/jinja/operators.h"
#include "shoal/jinja/printing.h"
#include "shoal/jinja/strings.h"

namespace shoal::jinja {
namespace {

template <Case kCase>
Value case_filter(const Call& call) {
  return Value(change_case(call.text_of(call.self), kCase));
}

Value default_filter(const Call& call) {
  if (call.self.is_defined() && (!call[1].truth() || call.self.truth())) return call.self;
  return call[0].is_defined() ? call[0] : Value::string("");
}

// A string as it is, or that many spaces.
Text indentation(const Value& width, Budget& budget) {
  return width.is(Type::text) ? width.text() : apply_operator("*", Value::string(" "), width, budget).text();
}

Value indent_filter(const Call& call) {
  const Text prefix = indentation(call[0].is_present() ? call[0] : Value::count(4), *call.budget);
  Text text = call.self.text();
  text.append("\n");
  const Items lines = split_lines(text, *call.budget);
  Text result;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result.append("\n");
    if (i == 0 ? call[1].truth() : lines[i].truth() || call[2].truth()) result.append(prefix);
    result.append(lines[i].text());
  }
  return Value(std::move(result));
}

Value tojson_filter(const Call& call) {
  JsonStyle style{.ensure_ascii = call[0].truth(), .sort_keys = call[3].truth()};
  if (call[1].is_present()) {
    style.indent = indentation(call[1], *call.budget);
    style.item_separator = Text(",");
  }
  if (call[2].is_present()) {
    const Items separators = items_of(call[2], *call.budget);
    if (separators.size() != 2) fail_input("'separators' must be a pair");
    style.item_separator = separators[0].text();
    style.key_separator = separators[1].text();
  }
  return Value(to_json(call.self, style, *call.budget));
}

Value escape_filter(const Call& call) {
  return Value(call.text_of(call.self).map_characters([](std::string_view character) -> std::string {
    constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const size_t at = std::string_view("&<>'\"").find(character);
    return at == std::string_view::npos ? std::string(character) : kEntities.at(at);
  }));
}

Value replace_filter(const Call& call) {
  const Value old(call.text_of(call[0]));
  return Value(
      replace(call.text_of(call.self), old, call.text_of(call[1]), call.integer_or(2, -1), *call.budget));
}

// The number that a string spells, if all of it does.
template <class Number>
std::optional<Number> spelt_number(const Value& value) {
  if (!value.require_defined().is(Type::text)) return std::nullopt;
  const Text stripped = strip(value.text(), {}, Ends::both);
  return parse_number<Number>(stripped.view().substr(stripped.view().starts_with('+') ? 1 : 0));
}

Value int_filter(const Call& call) {
  if (call.self.is_whole()) return Value(call.self.integer());
  if (const auto whole = spelt_number<int64_t>(call.self)) return Value(*whole);
  const std::optional<double> real =
      call.self.is_number() ? call.self.real() : spelt_number<double>(call.self);
  if (!real || !std::isfinite(*real)) return call[0].is_defined() ? call[0] : Value::count(0);
  if (std::abs(*real) >= 0x1p63) fail_input("a number does not fit in 64 bits");
  return Value(static_cast<int64_t>(*real));
}

Value float_filter(const Call& call) {
  if (call.self.is_number()) return Value(call.self.real());
  if (const auto real = spelt_number<double>(call.self)) return Value(*real);
  return call[0].is_defined() ? call[0] : Value(0.0);
}

Value abs_filter(const Call& call) {
  if (!call.self.is_whole()) return Value(std::abs(call.self.real()));
  return apply_operator("*", call.self, Value(int64_t{call.self.integer() < 0 ? -1 : 1}), *call.budget);
}

Value round_filter(const Call& call) {
  const int64_t digits = call.integer_or(0, 0);
  if (digits < 0 || digits > 20) fail_input("rounding to {} digits is not supported", digits);
  const double scale = std::pow(10.0, static_cast<double>(digits));
  if (call[1].is_string("ceil")) return Value((std::ceil(call.self.real() * scale) / scale) + 0.0);
  if (call[1].is_string("floor")) return Value(std::floor(call.self.real() * scale) / scale);
  if (call[1].is_defined() && !call[1].is_string("common")) fail_input("'round' takes common, ceil or floor");
  if (call.self.is_whole()) return Value(call.self.integer());
  // Through decimal digits, as Python does: scaling would round twice.
  return Value(
      spelt_number<double>(Value::string(fmt::format("{:.{}f}", call.self.real(), digits))).value_or(NAN));
}

constexpr auto kScalarFilters = std::to_array<Builtin>({
    {"trim", "chars", [](const Call& c) { return Value(strip(c.text_of(c.self), c[0], Ends::both)); }},
    {"tojson", "ensure_ascii indent separators sort_keys", tojson_filter},
    {"default", "default_value boolean", default_filter},
    {"d", "default_value boolean", default_filter},
    {"string", "", [](const Call& c) { return Value(c.text_of(c.self)); }},
    {"safe", "", [](const Call& c) { return Value(c.text_of(c.self)); }},
    {"lower", "", case_filter<Case::lower>},
    {"upper", "", case_filter<Case::upper>},
    {"capitalize", "", case_filter<Case::capitalized>},
    {"title", "", case_filter<Case::title_words>},
    {"replace", "old new count", replace_filter},
    {"indent", "width first blank", indent_filter},
    {"escape", "", escape_filter},
    {"e", "", escape_filter},
    {"format", "*", [](const Call& c) { return Value(format_with_percent(c.text_of(c.self), c.arguments)); }},
    {"int", "default", int_filter},
    {"float", "default", float_filter},
    {"abs", "", abs_filter},
    {"round", "precision method", round_filter},
});

}  // namespace

std::span<const Builtin> scalar_filters() { return kScalarFilters; }

}  // namespace shoal::jinja
