#include "shoal/score/dates.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>

#include "shoal/score/words.h"
#include "shoal/text/regex.h"

namespace shoal::score {
namespace {

constexpr auto kMonths =
    std::to_array<std::string_view>({"january", "february", "march", "april", "may", "june", "july", "august",
                                     "september", "october", "november", "december"});
constexpr auto kWeekdays = std::to_array<std::string_view>(
    {"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"});
constexpr auto kFillers =
    std::to_array<std::string_view>({"st", "nd", "rd", "th", "of", "the", "on", "at", "t"});

// 0 for a part that is left out.
struct Date {
  int year = 0;
  int month = 0;
  int day = 0;

  bool operator==(const Date&) const = default;
};

int number_in(std::string_view digits) { return std::stoi(std::string(digits)); }

// From 1, by the whole name or at least three letters of it; 0 for none.
int index_of_name(std::span<const std::string_view> names, std::string_view word) {
  const auto found =
      std::ranges::find_if(names, [&](std::string_view name) { return name.starts_with(word); });
  return word.size() < 3 || found == names.end() ? 0 : static_cast<int>(found - names.begin()) + 1;
}

// Removes the time of day from the text, and returns it in seconds.
std::optional<int> take_time(std::string& text) {
  static const Regex kTime(
      R"((?<![0-9])[0-9]{1,2}(?:(?::[0-9]{2}){1,2}(?:\.[0-9]+)? ?(?:[ap]\.?m\b)?| ?[ap]\.?m\b))"
      R"( ?(?:z|utc|gmt|[ecmp][sd]t)?(?:[+-][0-9]{2}:?[0-9]{2})?)");
  static const Regex kFields("(?:^|:)([0-9]+)");
  static const Regex kHalf(R"(([ap])\.?m\b)");
  const std::vector<std::string_view> times = kTime.find_all(text);
  if (times.empty()) return std::nullopt;
  const std::string_view time = times.front();
  std::vector<std::string_view> fields = kFields.find_all(time.substr(0, time.find_first_of("+-")));
  fields.resize(3, "0");
  int hour = number_in(fields[0]);
  for (const std::string_view half : kHalf.find_all(time)) hour = hour % 12 + (half == "p" ? 12 : 0);
  const int seconds = (hour * 60 + number_in(fields[1])) * 60 + number_in(fields[2]);
  text.replace(time.data() - text.data(), time.size(), " ");
  return seconds;
}

// Gives the numbers their meanings. `month` is 0 unless it was named.
std::optional<Date> arrange_date(std::vector<std::string_view> numbers, int month) {
  if (numbers.size() == 1 && numbers[0].size() == 8)
    numbers = {numbers[0].substr(0, 4), numbers[0].substr(4, 2), numbers[0].substr(6)};
  const auto is_bad = [](std::string_view digits) { return digits.size() > 4; };
  if (std::ranges::any_of(numbers, is_bad)) return std::nullopt;

  Date date{.month = month};
  const size_t most_others = month == 0 ? 2 : 1;
  auto year =
      std::ranges::find_if(numbers, [](auto digits) { return digits.size() > 2 || number_in(digits) > 31; });
  if (year == numbers.end() && numbers.size() > most_others) --year;
  if (year != numbers.end()) {
    date.year = number_in(*year);
    if (year->size() <= 2) date.year += date.year < 69 ? 2000 : 1900;  // as POSIX has it
    numbers.erase(year);
  }
  const auto is_zero = [](std::string_view digits) { return number_in(digits) == 0; };
  if (numbers.size() > most_others || std::ranges::any_of(numbers, is_zero)) return std::nullopt;
  for (const std::string_view digits : numbers) (date.month == 0 ? date.month : date.day) = number_in(digits);
  if (date.month > 12) std::swap(date.month, date.day);

  constexpr int kLeapYear = 2000;
  const std::chrono::year_month_day day =
      std::chrono::year(date.year == 0 ? kLeapYear : date.year) / date.month / std::max(date.day, 1);
  return date.month <= 12 && date.day <= 31 && day.ok() ? std::optional(date) : std::nullopt;
}

std::optional<Date> read_date(std::string_view text) {
  static const Regex kWords(R"([0-9]+|\p{L}+)");
  std::vector<std::string_view> numbers;
  int month = 0;
  for (const std::string_view word : kWords.find_all(text)) {
    if (word[0] >= '0' && word[0] <= '9') {
      numbers.push_back(word);
    } else if (const int named = index_of_name(kMonths, word); named > 0 && month == 0) {
      month = named;
    } else if (index_of_name(kWeekdays, word) == 0 && std::ranges::count(kFillers, word) == 0) {
      return std::nullopt;
    }
  }
  return arrange_date(std::move(numbers), month);
}

}  // namespace

bool same_date(std::string_view one, std::string_view other) {
  std::string first = lower_case(one);
  std::string second = lower_case(other);
  const std::optional<int> first_time = take_time(first);
  const std::optional<int> second_time = take_time(second);
  if (first_time && second_time && first_time != second_time) return false;
  const std::optional<Date> date = read_date(first);
  return date && date == read_date(second);
}

}  // namespace shoal::score
