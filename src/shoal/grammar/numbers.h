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
  bool is_bounded = false;

  // `bound` and `number` are JSON numbers.
  void raise_low(const Json& bound, bool exclusive);
  void lower_high(const Json& bound, bool exclusive);
  bool contains(const Json& number) const;
};

class NumberRules {
 public:
  explicit NumberRules(Rules& rules) : rules_(&rules) {}

  // Reads a number and returns. Only one without bounds may have an exponent.
  StateId number(const NumberRange& range, bool is_integer);

 private:
  enum class Form : uint8_t { kInteger, kDecimal, kScientific };

  // The values that the digits from `place` down may have; place 0 is the last decimal.
  struct Digits {
    Form form;
    int place;
    Fixed low;
    Fixed high;

    auto key() const { return std::tuple(form, place, low, high); }
    bool operator<(const Digits& other) const { return key() < other.key(); }
  };

  StateId magnitude(Form form, Fixed low, Fixed high);
  void add_digit(StateId from, const Digits& digits);
  StateId after_digit(const Digits& rest);

  Rules* rules_;
  std::map<Digits, StateId> after_digit_;
  std::map<std::tuple<Form, Fixed, Fixed>, StateId> numbers_;
  StateId exponent_ = kNoState;
};

}  // namespace shoal::grammar
