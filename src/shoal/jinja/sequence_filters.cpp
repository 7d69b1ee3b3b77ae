#include <algorithm>
#include <array>

#include "shoal/jinja/builtins.h"
#include "shoal/jinja/operators.h"
#include "shoal/jinja/strings.h"

namespace shoal::jinja {
namespace {

Items input_items(const Call& call) { return items_of(call.self, *call.budget); }

// Follows an `attribute` argument such as "function.name" or "0". Without one, the item itself.
Value follow_path(Value item, const Value& path, Budget& budget) {
  if (!path.is_present()) return item;
  if (!path.is(Type::text)) return get_item(item, path, budget);
  budget.spend(path.cost());
  for (const Value& part : split(path.text(), Value::string("."), -1, budget)) {
    const Value index = call_filter("int", {.self = part, .arguments = {part}, .budget = &budget});
    item = get_item(item, index, budget);
  }
  return item;
}

struct KeyedItem {
  Value key;
  Value item;
};

std::vector<KeyedItem> with_keys(const Items& items, const Value& case_sensitive, const Value& path,
                                 Budget& budget) {
  std::vector<KeyedItem> keyed;
  for (const Value& item : items) {
    Value key = follow_path(item, path, budget);
    if (key.is(Type::text) && !case_sensitive.truth())
      key = call_filter("lower", {.self = key, .budget = &budget});
    keyed.push_back({.key = std::move(key), .item = item});
  }
  return keyed;
}

Value sorted_by_key(std::vector<KeyedItem> keyed, bool reverse, Budget& budget) {
  std::ranges::stable_sort(keyed, [&](const KeyedItem& a, const KeyedItem& b) {
    return reverse ? less(b.key, a.key, budget) : less(a.key, b.key, budget);
  });
  Items items;
  for (KeyedItem& entry : keyed) items.push_back(std::move(entry.item));
  return Value(std::move(items));
}

Value sort_filter(const Call& call) {
  return sorted_by_key(with_keys(input_items(call), call[1], call[2], *call.budget), call[0].truth(),
                       *call.budget);
}

Value dictsort_filter(const Call& call) {
  const Value by = Value::count(call[1].is_string("value") ? 1 : 0);
  return sorted_by_key(with_keys(pairs_of(call.self), call[0], by, *call.budget), call[2].truth(),
                       *call.budget);
}

Value end_item(const Items& items, bool last) {
  if (items.empty()) return Value::undefined("the sequence is empty");
  return last ? items.back() : items.front();
}

template <bool kLargest>
Value extreme_filter(const Call& call) {
  const Value sorted =
      sorted_by_key(with_keys(input_items(call), call[0], call[1], *call.budget), kLargest, *call.budget);
  return end_item(sorted.list().items, false);
}

Value unique_filter(const Call& call) {
  Items seen;
  Items items;
  for (const KeyedItem& entry : with_keys(input_items(call), call[0], call[1], *call.budget)) {
    if (std::ranges::any_of(seen, [&](const Value& key) { return equal(key, entry.key, *call.budget); }))
      continue;
    seen.push_back(entry.key);
    items.push_back(entry.item);
  }
  return Value(std::move(items), ListKind::iterator);
}

Value length_filter(const Call& call) {
  if (call.self.is(Type::text)) return Value::count(count_characters(call.self.text().view()));
  if (call.self.is(Type::dict)) return Value::count(call.self.dict().entries.size());
  return Value::count(call.self.is_defined() ? call.self.list().items.size() : 0);
}

Value reverse_filter(const Call& call) {
  Items items = input_items(call);
  std::ranges::reverse(items);
  if (call.self.is(Type::text)) return Value(join(items, {}));
  // Jinja2 has to collect an iterator before it can reverse it.
  const bool collected = call.self.is(Type::list) && call.self.list().kind == ListKind::iterator;
  return Value(std::move(items), collected ? ListKind::list : ListKind::iterator);
}

Value join_filter(const Call& call) {
  Items items = input_items(call);
  for (Value& item : items) item = follow_path(item, call[1], *call.budget);
  return Value(join(items, call.text_of(call[0])));
}

Value sum_filter(const Call& call) {
  Value total = call[1].is_defined() ? call[1] : Value::count(0);
  for (const Value& item : input_items(call)) {
    total = apply_operator("+", total, follow_path(item, call[0], *call.budget), *call.budget);
  }
  return total;
}

// The call of the filter or test that `call` names at `position`, on one item.
Call inner_call(const Call& call, size_t position, Value item) {
  const auto first = call.arguments.begin() + static_cast<std::ptrdiff_t>(position) + 1;
  return {.self = std::move(item),
          .arguments = {first, call.arguments.end()},
          .keywords = call.keywords,
          .budget = call.budget};
}

Value map_filter(const Call& call) {
  const Dict keywords{.entries = call.keywords};
  const Value* path = call.arguments.empty() ? keywords.find("attribute") : nullptr;
  const Value* fallback = keywords.find("default");
  const std::string filter(path == nullptr ? call[0].text().view() : "");
  if (filter == "map") fail_input("'map' inside 'map' is not supported");
  Items items = call.self.truth() ? input_items(call) : Items();
  for (Value& item : items) {
    item = path != nullptr ? follow_path(item, *path, *call.budget)
                           : call_filter(filter, inner_call(call, 0, item));
    if (!item.is_defined() && fallback != nullptr && fallback->is_present()) item = *fallback;
  }
  return Value(std::move(items), ListKind::iterator);
}

template <bool kKeep, bool kByAttribute>
Value select_filter(const Call& call) {
  constexpr size_t kTest = kByAttribute ? 1 : 0;
  Items items = call.self.truth() ? input_items(call) : Items();
  std::erase_if(items, [&](const Value& item) {
    const Value tested = kByAttribute ? follow_path(item, call[0].require_defined(), *call.budget) : item;
    if (call.arguments.size() <= kTest) return tested.truth() != kKeep;
    return call_test(call.arguments[kTest].text().view(), inner_call(call, kTest, tested)) != kKeep;
  });
  return Value(std::move(items), ListKind::iterator);
}

constexpr auto kSequenceFilters = std::to_array<Builtin>({
    {"length", "", length_filter},
    {"count", "", length_filter},
    {"list", "", [](const Call& c) { return Value(input_items(c)); }},
    {"items", "",
     [](const Call& c) {
       return Value(c.self.is_defined() ? pairs_of(c.self) : Items(), ListKind::iterator);
     }},
    {"first", "", [](const Call& c) { return end_item(input_items(c), false); }},
    {"last", "", [](const Call& c) { return end_item(input_items(c), true); }},
    {"join", "d attribute", join_filter},
    {"map", "*", map_filter},
    {"select", "*", select_filter<true, false>},
    {"reject", "*", select_filter<false, false>},
    {"selectattr", "*", select_filter<true, true>},
    {"rejectattr", "*", select_filter<false, true>},
    {"reverse", "", reverse_filter},
    {"sort", "reverse case_sensitive attribute", sort_filter},
    {"dictsort", "case_sensitive by reverse", dictsort_filter},
    {"unique", "case_sensitive attribute", unique_filter},
    {"min", "case_sensitive attribute", extreme_filter<false>},
    {"max", "case_sensitive attribute", extreme_filter<true>},
    {"sum", "attribute start", sum_filter},
});

}  // namespace

std::span<const Builtin> sequence_filters() { return kSequenceFilters; }

}  // namespace shoal::jinja
