#include "shoal/grammar/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "shoal/base/json.h"

namespace shoal::grammar {
namespace {

constexpr int kHighestPlace = kDecimals + std::numeric_limits<int64_t>::digits10;

Fixed power_of_ten(int exponent) {
  Fixed power = 1;
  for (; exponent > 0; --exponent) power *= 10;
  return power;
}

// The least Fixed that is no less than the shortest decimal that reads back as `value`.
Fixed fixed_ceiling(double value) {
  constexpr double kOutOfRange = 1e19;
  std::array<char, 400> text{};  // enough for the smallest double
  const double size = std::min(std::abs(value), kOutOfRange);
  const char* end = std::to_chars(text.data(), text.data() + text.size(), size, std::chars_format::fixed).ptr;
  const std::string_view digits(text.data(), end);
  const size_t point = std::min(digits.find('.'), digits.size());
  Fixed fixed = 0;
  for (size_t i = 0; i <= point + kDecimals; ++i) {
    if (i != point) fixed = (fixed * 10) + (i < digits.size() ? digits[i] - '0' : 0);
  }
  const bool is_cut = digits.size() > point + 1 + kDecimals;
  return value < 0 ? -fixed : fixed + (is_cut ? 1 : 0);
}

// The least Fixed that keeps the lower bound `sign * bound`.
Fixed least_above(const Json& bound, int sign, bool exclusive) {
  const double value = sign * bound.get<double>();
  const double above = std::nextafter(value, std::numeric_limits<double>::infinity());
  if (!bound.is_number_integer()) return fixed_ceiling(exclusive ? above : value);
  const Fixed whole = bound.is_number_unsigned() ? Fixed{bound.get<uint64_t>()} : Fixed{bound.get<int64_t>()};
  const Fixed exact = sign * whole * kFixedOne;
  return exclusive ? std::clamp(fixed_ceiling(above), exact + 1, exact + kFixedOne) : exact;
}

}  // namespace

void NumberRange::raise_low(const Json& bound, bool exclusive) {
  low = std::max(low, least_above(bound, 1, exclusive));
  is_bounded = true;
}

void NumberRange::lower_high(const Json& bound, bool exclusive) {
  high = std::min(high, -least_above(bound, -1, exclusive));
  is_bounded = true;
}

bool NumberRange::contains(const Json& number) const {
  return !is_bounded || (-least_above(number, -1, false) >= low && least_above(number, 1, false) <= high);
}

StateId NumberRules::number(const NumberRange& range, bool is_integer) {
  const Form real = range.is_bounded ? Form::kDecimal : Form::kScientific;
  const Form form = is_integer ? Form::kInteger : real;
  const auto [found, is_new] = numbers_.try_emplace({form, range.low, range.high});
  if (!is_new) return found->second;
  const StateId start = found->second = magnitude(form, std::max<Fixed>(range.low, 0), range.high);
  if (range.low < 0) {
    const Fixed smallest = is_integer ? 1 : 0;
    rules_->add_edge(start, '-', '-', magnitude(form, std::max(-range.high, smallest), -range.low));
  }
  return start;
}

// The first digit leads to one state for each length that the whole part may have.
StateId NumberRules::magnitude(Form form, Fixed low, Fixed high) {
  const StateId start = rules_->add_state();
  for (int place = kDecimals; place <= kHighestPlace; ++place) {
    const Fixed no_leading_zero = place == kDecimals ? 0 : power_of_ten(place);
    add_digit(start, {.form = form, .place = place, .low = std::max(low, no_leading_zero), .high = high});
  }
  return start;
}

void NumberRules::add_digit(StateId from, const Digits& digits) {
  const Fixed unit = power_of_ten(digits.place);
  for (int digit = 0; digit < 10; ++digit) {
    const Digits rest = {.form = digits.form,
                         .place = digits.place - 1,
                         .low = std::max<Fixed>(digits.low - (digit * unit), 0),
                         .high = std::min(digits.high - (digit * unit), unit - 1)};
    const auto symbol = static_cast<Symbol>('0' + digit);
    if (rest.low <= rest.high) rules_->add_edge(from, symbol, symbol, after_digit(rest));
  }
}

StateId NumberRules::after_digit(const Digits& rest) {
  const auto [found, is_new] = after_digit_.try_emplace(rest);
  if (!is_new) return found->second;
  const StateId state = found->second = rules_->add_state();
  if (rest.place < kDecimals && rest.low == 0) {
    if (exponent_ == kNoState) exponent_ = rules_->pattern("([eE][-+]?[0-9]{1,2})?", kReturn);
    rules_->add_link(state, {rest.form == Form::kScientific ? exponent_ : kReturn});
  }
  if (rest.place != kDecimals - 1) {
    if (rest.place >= 0) add_digit(state, rest);
  } else if (rest.form != Form::kInteger) {
    const StateId fraction = rules_->add_state();
    rules_->add_edge(state, '.', '.', fraction);
    add_digit(fraction, rest);
  }
  return state;
}

}  // namespace shoal::grammar
