#include "shoal/jinja/value.h"

#include <algorithm>
#include <array>

namespace shoal::jinja {
namespace {

// Keeps printing, comparing and destroying a value within the stack.
int depth_above(int deepest, size_t items) {
  if (deepest >= kMaxDepth) fail_input("a value is nested more than {} deep", kMaxDepth);
  if (items > kMaxItems) fail_input("a list has more than {} items", kMaxItems);
  return deepest + 1;
}

bool equal_scalars(const Value& a, const Value& b) {
  if (a.is_whole() && b.is_whole()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.real() == b.real();
  if (a.type() != b.type()) return false;
  if (a.is(Type::text)) return a.text().view() == b.text().view();
  if (a.is(Type::space)) return &a.space() == &b.space();
  return !a.is_present();
}

bool equal_dicts(const Dict& a, const Dict& b, Budget& budget) {
  return a.entries.size() == b.entries.size() && std::ranges::all_of(a.entries, [&](const auto& entry) {
           budget.spend(b.entries.size() * (1 + entry.first.cost()));
           const Value* other = b.find(entry.first);
           return other != nullptr && equal(entry.second, *other, budget);
         });
}

bool are_like_lists(const Value& a, const Value& b) {
  return a.is(Type::list) && b.is(Type::list) && a.list().kind == b.list().kind;
}

}  // namespace

Value::Value(Text text) : data_(std::make_shared<const Text>(std::move(text))) {}

Value::Value(Items items, ListKind kind) {
  int deepest = 0;
  for (const Value& item : items) deepest = std::max(deepest, item.depth());
  const int depth = depth_above(deepest, items.size());
  data_ = std::make_shared<const List>(List{.items = std::move(items), .kind = kind, .depth = depth});
}

Value::Value(Entries entries, int tag) {
  int deepest = 0;
  for (const auto& entry : entries) deepest = std::max(deepest, entry.second.depth());
  const int depth = depth_above(deepest, entries.size());
  data_ = std::make_shared<const Dict>(Dict{.entries = std::move(entries), .tag = tag, .depth = depth});
}

Value::Value(Loop loop) : data_(std::make_shared<const Loop>(std::move(loop))) {}

Value::Value(Function function) : data_(std::make_shared<const Function>(std::move(function))) {}

Value Value::none() {
  Value value;
  value.data_.emplace<std::nullptr_t>();
  return value;
}

Value Value::undefined(std::string complaint) {
  Value value;
  value.data_ = std::make_shared<const std::string>(std::move(complaint));
  return value;
}

std::string_view Value::type_name() const {
  static constexpr std::array kNames = {"undefined",   "none",     "a boolean", "an integer",
                                        "a float",     "a string", "a list",    "a dict",
                                        "a namespace", "a loop",   "a function"};
  static constexpr std::array kListNames = {"a list", "a tuple", "a view", "an iterator"};
  return is(Type::list) ? kListNames.at(static_cast<size_t>(list().kind)) : kNames.at(data_.index());
}

const Value& Value::require_defined() const {
  if (is_defined()) return *this;
  const auto& complaint = std::get<Shared<std::string>>(data_);
  throw InputError(complaint ? *complaint : "an argument is missing");
}

template <class T>
const T& Value::get(std::string_view wanted) const {
  if (const T* held = std::get_if<T>(&data_)) return *held;
  fail_input("expected {}, but got {}", wanted, require_defined().type_name());
}

int64_t Value::integer() const {
  return is(Type::boolean) ? static_cast<int64_t>(std::get<bool>(data_)) : get<int64_t>("an integer");
}
double Value::real() const { return is_whole() ? static_cast<double>(integer()) : get<double>("a number"); }
const Text& Value::text() const { return *get<Shared<Text>>("a string"); }
const List& Value::list() const { return *get<Shared<List>>("a list"); }
const Dict& Value::dict() const { return *get<Shared<Dict>>("a dict"); }
Dict& Value::space() const { return *get<Dict*>("a namespace"); }
const Loop& Value::loop() const { return *get<Shared<Loop>>("a loop"); }
const Function& Value::function() const { return *get<Shared<Function>>("a function"); }

bool Value::truth() const {
  if (is_number()) return real() != 0;
  if (is(Type::text)) return text().size() > 0;
  if (is(Type::list)) return list().kind == ListKind::iterator || !list().items.empty();
  if (is(Type::dict)) return !dict().entries.empty();
  return is_present();
}

size_t Value::cost() const {
  if (is(Type::text)) return (text().size() / kBytesPerStep) + text().foreign().size();
  if (is(Type::list)) return list().items.size();
  if (is(Type::dict)) return dict().entries.size();
  return is(Type::space) ? space().entries.size() : 0;
}

int Value::depth() const {
  if (is(Type::list)) return list().depth;
  if (is(Type::dict)) return dict().depth;
  if (is(Type::loop)) return loop().items.depth() + 1;
  return is(Type::function) ? function().self.depth() + 1 : 0;
}

const Value* Dict::find(std::string_view key) const {
  for (const auto& [name, value] : entries) {
    if (name.is_string(key)) return &value;
  }
  return nullptr;
}

const Value* Dict::find(const Value& key) const {
  for (const auto& [name, value] : entries) {
    if (equal_scalars(name, key)) return &value;
  }
  return nullptr;
}

void set_entry(Entries& entries, Value key, Value value) {
  if (key.type() > Type::text) fail_input("{} as a key is not supported", key.type_name());
  for (auto& entry : entries) {
    if (!equal_scalars(entry.first, key)) continue;
    entry.second = std::move(value);
    return;
  }
  entries.emplace_back(std::move(key), std::move(value));
}

bool equal(const Value& a, const Value& b, Budget& budget) {
  budget.spend(1 + std::min(a.cost(), b.cost()));
  if (are_like_lists(a, b)) {
    return std::ranges::equal(a.list().items, b.list().items,
                              [&](const Value& x, const Value& y) { return equal(x, y, budget); });
  }
  if (a.is(Type::dict) && b.is(Type::dict)) return equal_dicts(a.dict(), b.dict(), budget);
  return equal_scalars(a, b);
}

bool less(const Value& a, const Value& b, Budget& budget) {
  budget.spend(1 + std::min(a.cost(), b.cost()));
  if (a.is_whole() && b.is_whole()) return a.integer() < b.integer();
  if (a.is_number() && b.is_number()) return a.real() < b.real();
  if (a.is(Type::text) && b.is(Type::text)) return a.text().view() < b.text().view();
  if (!are_like_lists(a, b)) {
    fail_input("cannot compare {} with {}", a.require_defined().type_name(), b.require_defined().type_name());
  }
  const Items& left = a.list().items;
  const Items& right = b.list().items;
  for (size_t i = 0; i < std::min(left.size(), right.size()); ++i) {
    if (!equal(left[i], right[i], budget)) return less(left[i], right[i], budget);
  }
  return left.size() < right.size();
}

Items items_of(const Value& value, Budget& budget) {
  budget.spend(value.cost());
  if (value.is(Type::list)) return value.list().items;
  Items items;
  if (value.is(Type::dict)) {
    for (const auto& entry : value.dict().entries) items.push_back(entry.first);
  } else if (value.is(Type::text)) {
    const Text& text = value.text();
    if (text.size() > kMaxItems) fail_input("cannot go through a string of more than {} bytes", kMaxItems);
    budget.spend(text.size());
    for (size_t at = 0; at < text.size(); at += items.back().text().size()) {
      items.emplace_back(text.slice(at, at + character_at(text.view(), at).size()));
    }
  } else if (value.is_defined()) {
    fail_input("cannot loop over {}", value.type_name());
  }
  return items;
}

}  // namespace shoal::jinja
