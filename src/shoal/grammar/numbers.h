// Rules for the numbers within a range.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <tuple>

#include "shoal/base/json_fwd.h"
#include "shoal/grammar/rules.h"

namespace shoal::grammar {

// A number in units of its last decimal place.
using Fixed = __int128;
constexpr int kDecimals = 18;
constexpr Fixed kFixedOne = 1'000'000'000'000'000'000;
constexpr Fixed kLargestFixed = kFixedOne * std::numeric_limits<int64_t>::max();

// Both ends are included. Every decimal in it also keeps the bounds after it is rounded to a double.
struct NumberRange {
  Fixed low = -kLargestFixed;
  Fixed high = kLargestFixed;
  Fixed step = 1;  // of which each number is a multiple
  bool is_bounded = false;

  // `bound` and `number` are JSON numbers.
  void raise_low(const Json& bound, bool exclusive);
  void lower_high(const Json& bound, bool exclusive);
  // Throws InputError unless it is positive and can be written.
  void add_divisor(const Json& divisor);
  bool contains(const Json& number) const;
};

class NumberRules {
 public:
  explicit NumberRules(Rules& rules) : rules_(&rules) {}

  // Reads a number and returns. Only one without bounds may have an exponent. With `has_one_spelling`, no two
  // texts are equal as doubles.
  StateId number(NumberRange range, bool is_integer, bool has_one_spelling);

 private:
  enum class Form : uint8_t { kInteger, kShortest, kDecimal, kScientific };

  // The values that the digits from `place` down may have, which are `low` and every `step` after it. Place 0
  // is the last decimal.
  struct Digits {
    Form form;
    int place;
    Fixed low;
    Fixed high;
    Fixed step;
    bool may_end = true;

    auto key() const { return std::tuple(form, place, low, high, step, may_end); }
    bool operator<(const Digits& other) const { return key() < other.key(); }
  };

  StateId magnitude(Form form, Fixed low, Fixed high, Fixed step);
  void add_digit(StateId from, const Digits& digits);
  StateId after_digit(const Digits& rest);

  Rules* rules_;
  std::map<Digits, StateId> after_digit_;
  std::map<std::tuple<Form, Fixed, Fixed, Fixed>, StateId> numbers_;
  StateId exponent_ = kNoState;
};

}  // namespace shoal::grammar
