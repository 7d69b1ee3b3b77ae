#include "shoal/grammar/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "shoal/base/error.h"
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

// More than kLargestFixed if it is too large for any number but 0.
Fixed common_multiple(Fixed one, Fixed other) {
  Fixed divisor = one;
  for (Fixed rest = other; rest != 0;) divisor = std::exchange(rest, divisor % rest);
  return one / divisor > kLargestFixed / other ? kLargestFixed + kFixedOne : one / divisor * other;
}

// The least that is no less than 0 and `low`, among `base` and every `step` from it.
Fixed first_from(Fixed low, Fixed base, Fixed step) {
  low = std::max<Fixed>(low, 0);
  return low + ((((base - low) % step) + step) % step);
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

void NumberRange::add_divisor(const Json& divisor) {
  const Fixed fixed = least_above(divisor, 1, false);
  if (fixed <= 0 || fixed > kLargestFixed || fixed != -least_above(divisor, -1, false))
    fail_input("`multipleOf` must be above 0, fit in 64 bits, and have at most {} decimals", kDecimals);
  step = common_multiple(step, fixed);
  is_bounded = true;
}

bool NumberRange::contains(const Json& number) const {
  const Fixed floor = -least_above(number, -1, false);
  const Fixed ceiling = least_above(number, 1, false);
  return !is_bounded ||
         (floor >= low && ceiling <= high && (step == 1 || (floor == ceiling && floor % step == 0)));
}

StateId NumberRules::number(NumberRange range, bool is_integer, bool has_one_spelling) {
  Form form = range.is_bounded ? Form::kDecimal : Form::kScientific;
  if (has_one_spelling) form = Form::kShortest;
  if (is_integer) {
    form = Form::kInteger;
    range.step = common_multiple(range.step, kFixedOne);
  } else if (range.step > 1 || has_one_spelling) {
    if (range.step == 1) range.step = kFixedOne / 1'000'000;
    // No more digits than a double keeps.
    Fixed last_place = kFixedOne;
    while (range.step % last_place != 0) last_place /= 10;
    const Fixed largest = (last_place * power_of_ten(std::numeric_limits<double>::digits10)) - 1;
    range.low = std::max(range.low, -largest);
    range.high = std::min(range.high, largest);
  }
  const auto [found, is_new] = numbers_.try_emplace({form, range.low, range.high, range.step});
  if (!is_new) return found->second;
  const StateId start = found->second = magnitude(form, range.low, range.high, range.step);
  if (range.low < 0) {
    const Fixed smallest = is_integer || has_one_spelling ? 1 : 0;
    rules_->add_edge(start, '-', '-',
                     magnitude(form, std::max(-range.high, smallest), -range.low, range.step));
  }
  return start;
}

// The first digit leads to one state for each length that the whole part may have.
StateId NumberRules::magnitude(Form form, Fixed low, Fixed high, Fixed step) {
  const StateId start = rules_->add_state();
  for (int place = kDecimals; place <= kHighestPlace; ++place) {
    const Fixed no_leading_zero = place == kDecimals ? 0 : power_of_ten(place);
    add_digit(start, {form, place, first_from(std::max(low, no_leading_zero), 0, step), high, step});
  }
  return start;
}

void NumberRules::add_digit(StateId from, const Digits& digits) {
  const Fixed unit = power_of_ten(digits.place);
  for (int digit = 0; digit < 10; ++digit) {
    const Fixed low = digits.low - (digit * unit);
    const Digits rest = {
        .form = digits.form,
        .place = digits.place - 1,
        .low = first_from(low, low, digits.step),
        .high = std::min(digits.high - (digit * unit), unit - 1),
        .step = digits.step,
        .may_end = digits.form != Form::kShortest || digit != 0 || digits.place >= kDecimals};
    const auto symbol = static_cast<Symbol>('0' + digit);
    if (rest.low <= rest.high) rules_->add_edge(from, symbol, symbol, after_digit(rest));
  }
}

StateId NumberRules::after_digit(const Digits& rest) {
  const auto [found, is_new] = after_digit_.try_emplace(rest);
  if (!is_new) return found->second;
  constexpr size_t kMaxDigitStates = 30'000;
  if (after_digit_.size() > kMaxDigitStates)
    fail_input("`multipleOf` and the bounds of numbers need too many states");
  const StateId state = found->second = rules_->add_state();
  if (rest.place < kDecimals && rest.low == 0 && rest.may_end) {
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
