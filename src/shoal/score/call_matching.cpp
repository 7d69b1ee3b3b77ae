#include "shoal/score/call_matching.h"

#include <algorithm>
#include <functional>
#include <map>

#include "shoal/base/error.h"
#include "shoal/base/json.h"
#include "shoal/score/dates.h"
#include "shoal/score/words.h"
#include "shoal/text/regex.h"

namespace shoal::score {
namespace {

using ValueTest = std::function<bool(const Json&)>;
using ArgumentTests = std::map<std::string, ValueTest>;

const std::string& text_in(const Json& value) { return value.get_ref<const std::string&>(); }

bool texts_match(std::string_view predicted, std::string_view target, Strictness strictness) {
  const std::vector<std::string> given = lenient_words(predicted);
  const std::vector<std::string> wanted = lenient_words(target);
  // Otherwise "on" would match "off": both are stop words.
  if (wanted.empty()) return lower_case(predicted) == lower_case(target);
  if (strictness == Strictness::lenient) return given == wanted;
  return std::ranges::all_of(wanted,
                             [&](const std::string& word) { return std::ranges::count(given, word) > 0; });
}

bool values_match(const Json& predicted, const Json& target, Strictness strictness) {
  if (strictness == Strictness::strict) return same_json(predicted, target);
  if (predicted.is_string() && target.is_string())
    return texts_match(text_in(predicted), text_in(target), strictness);
  if (!predicted.is_array() || !target.is_array()) return same_json(predicted, target);
  return std::ranges::equal(predicted, target, [&](const Json& one, const Json& other) {
    return values_match(one, other, strictness);
  });
}

bool are_comparable(const Call& predicted, const Call& target) {
  return predicted.name == target.name && !predicted.arguments.is_null() && !target.arguments.is_null();
}

bool calls_match(const Call& predicted, const Call& target, Strictness strictness) {
  if (!are_comparable(predicted, target)) return false;
  if (strictness == Strictness::name) return true;
  for (const auto& [key, value] : target.arguments.items()) {
    if (!predicted.arguments.contains(key) || !values_match(predicted.arguments[key], value, strictness))
      return false;
  }
  return predicted.arguments.size() == target.arguments.size();
}

ValueTest equal_to_any(std::vector<Json> choices) {
  return [choices = std::move(choices)](const Json& value) {
    return std::ranges::any_of(choices, [&](const Json& choice) {
      return value.is_string() && choice.is_string() ? squeezed(text_in(value)) == squeezed(text_in(choice))
                                                     : same_json(value, choice);
    });
  };
}

ValueTest test_of_rule(const std::string& name, const Json& rule, const Json& target) {
  if (const Json& pattern = member(rule, "regex_match"); pattern.is_string()) {
    return [regex = Regex(text_in(pattern), Regex::kIgnoreCase | Regex::kAtStart)](const Json& value) {
      return value.is_string() && regex.matches(text_in(value));
    };
  }
  if (const Json& choices = member(rule, "multi_choices"); choices.is_array())
    return equal_to_any(choices.get_ref<const Json::array_t&>());
  const Json& is_date = member(rule, "date_match");
  if (!is_date.is_boolean()) {
    fail_input(
        "the rule for '{:.80}' is {:.100}; it needs regex_match (a string), multi_choices (a list) or "
        "date_match (true or false)",
        name, dump_json(rule));
  }
  if (!is_date.get<bool>()) return equal_to_any(std::vector<Json>(1, target));
  if (!target.is_string()) fail_input("date_match needs the target's '{:.80}' to be a string", name);
  return [date = text_in(target)](const Json& value) {
    return value.is_string() && same_date(text_in(value), date);
  };
}

ArgumentTests tests_for(const Call& target, const Json& entry) {
  const Json& rules = member(entry, "arguments");
  if (!rules.is_object() && !entry.empty() && !(entry.contains("arguments") && rules.is_null()))
    fail_input(R"(each of `target_message_match_rules` must be {{}} or {{"arguments": {{NAME: RULE}}}})");
  ArgumentTests tests;
  for (const auto& [name, value] : target.arguments.items())
    tests[name] = equal_to_any(std::vector<Json>(1, value));
  for (const auto& [name, rule] : rules.items())
    tests[name] = test_of_rule(name, rule, member(target.arguments, name));
  return tests;
}

bool passes(const Json& arguments, const ArgumentTests& tests) {
  return arguments.size() == tests.size() && std::ranges::all_of(tests, [&](const auto& test) {
           return arguments.contains(test.first) && test.second(arguments[test.first]);
         });
}

// Rules can let one call fit several targets, so a call that is seated may have to move (Kuhn's algorithm).
bool can_seat_all(const std::vector<std::vector<size_t>>& seats_of) {
  std::vector<std::optional<size_t>> sitter(seats_of.size());
  std::vector<bool> tried;
  const std::function<bool(size_t)> seat = [&](size_t call) {
    for (const size_t target : seats_of[call]) {
      if (tried[target]) continue;
      tried[target] = true;
      if (sitter[target] && !seat(*sitter[target])) continue;
      sitter[target] = call;
      return true;
    }
    return false;
  };
  for (size_t call = 0; call < seats_of.size(); ++call) {
    tried.assign(seats_of.size(), false);
    if (!seat(call)) return false;
  }
  return true;
}

}  // namespace

int64_t count_matches(std::span<const Call> predicted, std::span<const Call> targets, Strictness strictness) {
  std::vector<const Call*> remaining;
  remaining.reserve(targets.size());
  for (const Call& target : targets) remaining.push_back(&target);
  for (const Call& call : predicted) {
    const auto match = std::ranges::find_if(
        remaining, [&](const Call* target) { return calls_match(call, *target, strictness); });
    if (match != remaining.end()) remaining.erase(match);
  }
  return std::ssize(targets) - std::ssize(remaining);
}

bool calls_pair_off(std::span<const Call> predicted, std::span<const Call> targets, const Json& rules) {
  if (!rules.is_null() && (!rules.is_array() || rules.size() != targets.size()))
    fail_input("`target_message_match_rules` must be a list with an entry for each of the {} target calls",
               targets.size());
  std::vector<std::vector<size_t>> seats_of(predicted.size());
  for (size_t target = 0; target < targets.size(); ++target) {
    const ArgumentTests tests = tests_for(targets[target], rules.is_null() ? rules : rules[target]);
    for (size_t call = 0; call < predicted.size(); ++call) {
      if (are_comparable(predicted[call], targets[target]) && passes(predicted[call].arguments, tests))
        seats_of[call].push_back(target);
    }
  }
  return predicted.size() == targets.size() && can_seat_all(seats_of);
}

}  // namespace shoal::score
