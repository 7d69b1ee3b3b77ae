#include "shoal/score/numbers.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>

#include "shoal/base/strings.h"
#include "shoal/text/regex.h"

namespace shoal::score {
namespace {

// A separator counts only between groups of three.
constexpr std::string_view kDecimal =
    R"((?:(?:[0-9]{1,3}(?:(?:[,\x{2009}\x{202f}]|\{,\}|\\,|,\\!)[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\p{L}\p{N}.)])\.[0-9]+))";
// A dash after a word or a number is no sign.
constexpr std::string_view kMinus =
    R"((?<![\p{Latin}\p{Greek}\p{Cyrillic}\p{N})])[-\x{2212}\x{2013}](?:\\?\$|[\x{20ac}\x{a3}])?)";

// What makes the number after it a mere part of an expression.
constexpr std::string_view kOperator = R"((?:(?:\^|\\sqrt|\\[dt]?frac)\{?|\}\{|/))";

// As text, so that numbers of any length are told apart.
std::string plain(std::string_view decimal) {
  std::string digits(decimal);
  std::erase_if(digits, [](char letter) { return letter != '.' && (letter < '0' || letter > '9'); });
  if (digits.find('.') != std::string::npos) digits.erase(digits.find_last_not_of('0') + 1);
  if (digits.ends_with('.')) digits.pop_back();
  digits.erase(0, digits.find_first_not_of('0'));
  return digits.empty() || digits.starts_with('.') ? "0" + digits : digits;
}

std::string unsigned_value(std::string_view number) {
  static const Regex kPart{std::string(kDecimal)};
  const std::vector<std::string_view> parts = kPart.find_all(number);
  if (parts.size() == 1) return plain(parts[0]);
  if (number.find(':') != std::string_view::npos)
    return plain(parts[0]) + std::string(number.substr(number.find(':')));

  const auto part = [&](size_t from_end) {
    return from_end > parts.size()
               ? 0
               : parse_number<double>(plain(parts[parts.size() - from_end])).value_or(NAN);
  };
  const size_t exponent = number.find_first_of("eE");
  const std::string text = exponent != std::string_view::npos
                               ? plain(parts[0]) + std::string(number.substr(exponent))
                               : fmt::format("{:.15g}", part(3) + part(2) / part(1));  // so that 0.3/0.1 is 3
  const double value = parse_number<double>(text).value_or(NAN);
  if (!std::isfinite(value)) return std::string(number);
  std::array<char, 400> digits{};  // holds any double
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value, std::chars_format::fixed).ptr};
}

}  // namespace

std::string last_number(std::string_view text) {
  static const Regex kNumber(fmt::format(
      R"((?:{1})?(?:[0-9]*\\[dt]?frac\{{ ?-?{0} ?\}}\{{ ?{0} ?\}}|[0-9]+(?::[0-9]{{2}})+(?![0-9])|{0}(?: ?/ ?{0}|[eE][-+]?[0-9]+)?)|{2}-?{0})",
      kDecimal, kMinus, kOperator));
  static const Regex kPartOfExpression(fmt::format("^{}-?{}$", kOperator, kDecimal));
  static const Regex kSigned{fmt::format("^{}", kMinus)};
  const std::vector<std::string_view> numbers = kNumber.find_all(text);
  if (numbers.empty() || kPartOfExpression.matches(numbers.back())) return "";
  const std::vector<std::string_view> signs = kSigned.find_all(numbers.back());
  const std::string_view number = numbers.back().substr(signs.empty() ? 0 : signs.front().size());
  const std::string value = unsigned_value(number);
  const bool has_negative_numerator =
      number.find("frac") != std::string_view::npos && number.find('-') != std::string_view::npos;
  const bool is_negative = signs.empty() == has_negative_numerator;
  return is_negative && value != "0" ? "-" + value : value;
}

}  // namespace shoal::score
