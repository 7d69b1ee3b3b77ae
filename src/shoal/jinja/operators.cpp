#include "shoal/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "shoal/jinja/builtins.h"
#include "shoal/jinja/printing.h"
#include "shoal/jinja/strings.h"

namespace shoal::jinja {
namespace {

// For + - * and ** with an exponent that is not negative.
int64_t checked_arithmetic(std::string_view symbol, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflow = false;
  if (symbol == "+") overflow = __builtin_add_overflow(a, b, &result);
  if (symbol == "-") overflow = __builtin_sub_overflow(a, b, &result);
  if (symbol == "*") overflow = __builtin_mul_overflow(a, b, &result);
  if (symbol == "**") {
    // Past 64, only 0, 1 and -1 do not overflow, and for them only the exponent's parity matters.
    for (int64_t i = std::min(b, 64 + (b % 2)); i > 0; --i)
      overflow |= __builtin_mul_overflow(result, a, &result);
  }
  if (overflow) fail_input("a number does not fit in 64 bits");
  return result;
}

int64_t whole_arithmetic(std::string_view symbol, int64_t a, int64_t b) {
  if (symbol != "//" && symbol != "%") return checked_arithmetic(symbol, a, b);
  if (b == -1) return symbol == "%" ? 0 : checked_arithmetic("-", 0, a);
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  if (symbol == "//") return (a / b) - (rounded_up ? 1 : 0);
  return (a % b) + (rounded_up ? b : 0);
}

double real_arithmetic(std::string_view symbol, double a, double b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "/") return a / b;
  if (symbol == "**") return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return symbol == "%" ? remainder : std::round((a - remainder) / b);
}

Value number_arithmetic(std::string_view symbol, const Value& a, const Value& b) {
  if ((symbol == "/" || symbol == "//" || symbol == "%") && b.real() == 0) fail_input("division by zero");
  const bool stays_whole =
      a.is_whole() && b.is_whole() && symbol != "/" && (symbol != "**" || b.integer() >= 0);
  if (stays_whole) return Value(whole_arithmetic(symbol, a.integer(), b.integer()));
  return Value(real_arithmetic(symbol, a.real(), b.real()));
}

Value repeated(const Value& sequence, int64_t times) {
  const size_t size = sequence.is(Type::text) ? sequence.text().size() : sequence.list().items.size();
  const size_t count = size == 0 ? 0 : std::max<int64_t>(times, 0);
  const size_t limit = sequence.is(Type::text) ? kMaxTextBytes : kMaxItems;
  if (count > 0 && count > limit / size)
    fail_input("{} is repeated past a length of {}", sequence.type_name(), limit);
  if (sequence.is(Type::text)) {
    Text text;
    for (size_t i = 0; i < count; ++i) text.append(sequence.text());
    return Value(std::move(text));
  }
  Items items;
  const List& list = sequence.list();
  for (size_t i = 0; i < count; ++i) items.insert(items.end(), list.items.begin(), list.items.end());
  return Value(std::move(items), list.kind);
}

bool is_sequence(const Value& value) { return value.is(Type::text) || value.is(Type::list); }

Value operate(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "~" || (symbol == "+" && a.is(Type::text) && b.is(Type::text))) {
    Text text = to_text(a);
    text.append(to_text(b));
    return Value(std::move(text));
  }
  if (a.is_number() && b.is_number()) return number_arithmetic(symbol, a, b);
  if (symbol == "+" && a.is(Type::list) && b.is(Type::list) && a.list().kind == b.list().kind) {
    Items items = a.list().items;
    items.insert(items.end(), b.list().items.begin(), b.list().items.end());
    return Value(std::move(items), a.list().kind);
  }
  if (symbol == "*" && is_sequence(a) && b.is_whole()) return repeated(a, b.integer());
  if (symbol == "*" && a.is_whole() && is_sequence(b)) return repeated(b, a.integer());
  if (symbol == "%" && a.is(Type::text)) {
    const bool is_tuple = b.is(Type::list) && b.list().kind == ListKind::tuple;
    return Value(format_with_percent(a.text(), is_tuple ? b.list().items : Items{b}));
  }
  fail_input("cannot apply '{}' to {} and {}", symbol, a.require_defined().type_name(),
             b.require_defined().type_name());
}

const Value* find_entry(const Dict& dict, const Value& key, Budget& budget) {
  budget.spend(dict.entries.size() * (1 + (key.cost() / 16)));
  return dict.find(key);
}

bool holds(const Value& container, const Value& item, Budget& budget) {
  if (container.is(Type::dict)) return find_entry(container.dict(), item, budget) != nullptr;
  if (container.is(Type::text)) {
    budget.spend(container.cost());
    return find_text(container.text().view(), item.text().view()) != std::string::npos;
  }
  return std::ranges::any_of(items_of(container, budget),
                             [&](const Value& x) { return equal(x, item, budget); });
}

Value loop_attribute(const Loop& loop, std::string_view name) {
  const Items& items = loop.items.list().items;
  const size_t left = items.size() - loop.index - 1;
  if (name == "index0") return Value::count(loop.index);
  if (name == "index") return Value::count(loop.index + 1);
  if (name == "first") return Value(loop.index == 0);
  if (name == "last") return Value(left == 0);
  if (name == "revindex0") return Value::count(left);
  if (name == "revindex") return Value::count(left + 1);
  if (name == "length") return Value::count(items.size());
  if (name == "depth0") return Value::count(0);
  if (name == "depth") return Value::count(1);
  if (name == "previtem" && loop.index > 0) return items[loop.index - 1];
  if (name == "nextitem" && left > 0) return items[loop.index + 1];
  return Value::undefined(fmt::format("the loop has no '{}'", name));
}

// The positions that a slice picks from a sequence of `size`.
std::vector<size_t> sliced_positions(size_t size, const Value& start, const Value& stop, const Value& step) {
  const auto length = static_cast<int64_t>(size);
  const int64_t stride = step.is_present() ? std::clamp(step.integer(), -length - 1, length + 1) : 1;
  if (stride == 0) fail_input("a slice's step cannot be zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + length;
  const auto bound = [&](const Value& given, int64_t fallback) {
    if (!given.is_present()) return fallback;
    return std::clamp(given.integer() + (given.integer() < 0 ? length : 0), lowest, highest);
  };
  const int64_t end = bound(stop, stride > 0 ? highest : lowest);
  std::vector<size_t> positions;
  for (int64_t i = bound(start, stride > 0 ? lowest : highest); stride > 0 ? i < end : i > end; i += stride) {
    positions.push_back(i);
  }
  return positions;
}

Text sliced_text(const Text& text, const Value& start, const Value& stop, const Value& step) {
  std::vector<size_t> begins;
  for (size_t at = 0; at < text.size(); at += character_at(text.view(), at).size()) begins.push_back(at);
  const std::vector<size_t> positions = sliced_positions(begins.size(), start, stop, step);
  begins.push_back(text.size());
  if (!positions.empty() && !step.is_present())
    return text.slice(begins[positions.front()], begins[positions.back() + 1]);
  Text result;
  for (const size_t i : positions) result.append(text.slice(begins[i], begins[i + 1]));
  return result;
}

Value item_at(const Value& sequence, int64_t index, Budget& budget) {
  const bool is_text = sequence.is(Type::text);
  if (is_text) budget.spend(sequence.cost());
  const auto size =
      static_cast<int64_t>(is_text ? count_characters(sequence.text().view()) : sequence.list().items.size());
  if (index < -size || index >= size) {
    return Value::undefined(fmt::format("{} of length {} has no item {}", sequence.type_name(), size, index));
  }
  if (index < 0) index += size;
  return is_text ? Value(sliced_text(sequence.text(), Value(index), Value(index + 1), {}))
                 : sequence.list().items[index];
}

}  // namespace

Value apply_operator(std::string_view symbol, const Value& a, const Value& b, Budget& budget) {
  Value result = operate(symbol, a, b);
  budget.spend(std::max(result.cost(), a.cost()));
  return result;
}

bool apply_comparison(std::string_view symbol, const Value& a, const Value& b, Budget& budget) {
  if (symbol == "==") return equal(a, b, budget);
  if (symbol == "!=") return !equal(a, b, budget);
  if (symbol == "in") return holds(b, a, budget);
  if (symbol == "not in") return !holds(b, a, budget);
  const bool strictly = symbol.starts_with('<') ? less(a, b, budget) : less(b, a, budget);
  return strictly || (symbol.ends_with('=') && equal(a, b, budget));
}

Value get_attribute(const Value& object, std::string_view name, Budget& budget) {
  if (find_method(object.require_defined(), name) != nullptr) {
    return Value(Function{.name = std::string(name), .self = object});
  }
  if (object.is(Type::loop)) return loop_attribute(object.loop(), name.substr(0, kBytesPerStep));
  if (object.is(Type::dict) || object.is(Type::space)) {
    budget.spend(object.cost() * (1 + (name.size() / kBytesPerStep)));
    const Value* entry = (object.is(Type::dict) ? object.dict() : object.space()).find(name);
    if (entry != nullptr) return *entry;
  }
  return Value::undefined(fmt::format("{} has no '{}'", object.type_name(), name.substr(0, kBytesPerStep)));
}

Value get_item(const Value& object, const Value& key, Budget& budget) {
  if (object.require_defined().is(Type::dict)) {
    if (const Value* entry = find_entry(object.dict(), key, budget)) return *entry;
  }
  if (key.is(Type::text)) return get_attribute(object, key.text().view(), budget);
  if (is_sequence(object) && key.is_whole()) return item_at(object, key.integer(), budget);
  return Value::undefined(fmt::format("{} has no such item", object.type_name()));
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step,
                Budget& budget) {
  budget.spend(object.cost());
  if (object.is(Type::text)) return Value(sliced_text(object.text(), start, stop, step));
  const List& list = object.list();
  Items items;
  for (const size_t i : sliced_positions(list.items.size(), start, stop, step))
    items.push_back(list.items[i]);
  return Value(std::move(items), list.kind);
}

}  // namespace shoal::jinja
