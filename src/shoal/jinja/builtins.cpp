#include "shoal/jinja/builtins.h"

#include <array>
#include <ctime>

#include "shoal/jinja/printing.h"

namespace shoal::jinja {
namespace {

constexpr size_t kMaxRange = 100'000;  // as in Jinja2's sandbox

void bind_keywords(const Builtin& builtin, Call& call) {
  size_t position = 0;
  size_t bound = 0;
  const size_t given = call.arguments.size();
  for (std::string_view names = builtin.parameters; !names.empty(); ++position) {
    const std::string_view name = names.substr(0, names.find(' '));
    names.remove_prefix(std::min(names.size(), name.size() + 1));
    for (const auto& [keyword, value] : call.keywords) {
      if (position < given || !keyword.is_string(name)) continue;
      call.arguments.resize(position + 1);
      call.arguments[position] = value;
      ++bound;
    }
  }
  if (given > position || bound < call.keywords.size()) {
    fail_input("'{}' takes only the arguments ({})", builtin.name, builtin.parameters);
  }
}

Value global_range(const Call& call) {
  const bool has_start = call.arguments.size() > 1;
  const int64_t stop = call[has_start ? 1 : 0].integer();
  const int64_t step = call.integer_or(2, 1);
  if (step == 0) fail_input("a range's step cannot be zero");
  Items items;
  for (int64_t i = has_start ? call[0].integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxRange) fail_input("a range has more than {} items", kMaxRange);
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value(std::move(items), ListKind::view);
}

Value global_dict(const Call& call) {
  Entries entries;
  const auto add = [&](const Value& key, const Value& value) {
    call.budget->spend(entries.size() * (1 + key.cost()));
    set_entry(entries, key, value);
  };
  if (call[0].is(Type::dict)) {
    entries = call[0].dict().entries;
  } else {
    for (const Value& pair : items_of(call[0], *call.budget)) {
      if (pair.list().items.size() != 2) fail_input("a dict is made from pairs");
      add(pair.list().items[0], pair.list().items[1]);
    }
  }
  for (const auto& [key, value] : call.keywords) add(key, value);
  return Value(std::move(entries));
}

Value global_strftime_now(const Call& call) {
  const Text format = call[0].text();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> buffer{};
  const size_t size = std::strftime(buffer.data(), buffer.size(), std::string(format.view()).c_str(), &local);
  if (size == 0 && format.size() > 0)
    fail_input("a date is empty, or longer than {} bytes", buffer.size() - 1);
  Text date;
  date.append({buffer.data(), size}, !format.foreign().empty());
  return Value(std::move(date));
}

constexpr auto kGlobals = std::to_array<Builtin>({
    {"range", "start stop step", global_range},
    {"dict", "*", global_dict},
    {"namespace", "*", global_dict},  // the evaluator turns the dict into a namespace
    {"strftime_now", "format", global_strftime_now},
    {"raise_exception", "message",
     [](const Call& c) -> Value { throw InputError(std::string(to_text(c[0]).view())); }},
});

}  // namespace

Text Call::text_of(const Value& value) const {
  Text text = to_text(value);
  if (!value.is(Type::text)) budget->spend(text.size());
  return text;
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

const Builtin* find_global(std::string_view name) { return find_builtin(kGlobals, name); }

Value call_builtin(const Builtin& builtin, Call call) {
  // Going through a list is paid for by items_of(), so that `messages | length` stays one step.
  size_t steps = 1 + (call.self.is(Type::list) ? 0 : call.self.cost());
  for (const Value& argument : call.arguments) steps += 1 + argument.cost();
  for (const auto& keyword : call.keywords) steps += 1 + keyword.second.cost();
  call.budget->spend(steps);
  if (builtin.parameters != "*") bind_keywords(builtin, call);
  Value result = builtin.run(call);
  call.budget->spend(result.cost());
  return result;
}

Value call_filter(std::string_view name, Call call) {
  const Builtin* filter = find_builtin(scalar_filters(), name);
  if (filter == nullptr) filter = find_builtin(sequence_filters(), name);
  if (filter == nullptr) fail_input("the filter '{}' is not supported", name);
  return call_builtin(*filter, std::move(call));
}

bool call_test(std::string_view name, Call call) {
  const Builtin* test = find_builtin(value_tests(), name);
  if (test == nullptr) fail_input("the test '{}' is not supported", name);
  return call_builtin(*test, std::move(call)).truth();
}

Items pairs_of(const Value& dict) {
  Items pairs;
  for (const auto& [key, value] : dict.dict().entries) pairs.emplace_back(Items{key, value}, ListKind::tuple);
  return pairs;
}

}  // namespace shoal::jinja
