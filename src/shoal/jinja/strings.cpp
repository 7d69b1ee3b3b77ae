#include "shoal/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

#include "shoal/base/strings.h"
#include "shoal/jinja/printing.h"

namespace shoal::jinja {
namespace {

void add_piece(Items& pieces, Text piece, Budget& budget) {
  budget.spend(4);  // a string's bookkeeping weighs about as much as this many steps' bytes
  if (pieces.size() >= kMaxItems) fail_input("a list has more than {} items", kMaxItems);
  pieces.emplace_back(std::move(piece));
}

size_t end_of_run(std::string_view text, size_t at, bool of_spaces) {
  while (at < text.size() && is_space(character_at(text, at)) == of_spaces)
    at += character_at(text, at).size();
  return at;
}

Items split_at_spaces(const Text& text, int64_t limit, Budget& budget) {
  Items pieces;
  for (size_t at = end_of_run(text.view(), 0, true); at < text.size();) {
    const size_t end = std::ssize(pieces) == limit ? text.size() : end_of_run(text.view(), at, false);
    add_piece(pieces, text.slice(at, end), budget);
    at = end_of_run(text.view(), end, true);
  }
  return pieces;
}

bool starts_word_after(std::string_view character, Case wanted) {
  if (wanted == Case::title_words) {
    return is_space(character) || std::string_view("-({[<").find(character) != std::string_view::npos;
  }
  const utf8proc_category_t category = utf8proc_category(code_point(character));
  const bool has_case = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
  return wanted == Case::upper || (wanted == Case::title && !has_case);
}

const Value& format_argument(const Items& values, size_t index) {
  if (index >= values.size()) fail_input("a format string has more fields than values");
  return values[index];
}

const Value& brace_field(std::string_view field, const Items& values, const Entries& named, size_t& next) {
  if (field.empty()) return format_argument(values, next++);
  if (const auto index = parse_number<size_t>(field)) return format_argument(values, *index);
  for (const auto& [name, value] : named) {
    if (name.is_string(field)) return value;
  }
  fail_input("the format field '{{{}}}' is not supported, or has no value", field.substr(0, kBytesPerStep));
}

}  // namespace

Text strip(const Text& text, const Value& characters, Ends ends) {
  const Span kept = characters.is_present() ? kept_by_strip(text.view(), characters.text().view())
                                            : kept_by_strip(text.view());
  return text.slice(ends == Ends::right ? 0 : kept.begin, ends == Ends::left ? text.size() : kept.end);
}

Items split(const Text& text, const Value& separator, int64_t limit, Budget& budget) {
  if (!separator.is_present()) return split_at_spaces(text, limit, budget);
  const std::string_view mark = separator.text().view();
  if (mark.empty()) fail_input("cannot split at an empty separator");
  Items pieces;
  for (size_t at = 0;;) {
    const size_t end = std::ssize(pieces) == limit ? std::string::npos : find_text(text.view(), mark, at);
    add_piece(pieces, text.slice(at, end), budget);
    if (end == std::string::npos) return pieces;
    at = end + mark.size();
  }
}

Items split_from_right(const Text& text, const Value& separator, int64_t limit, Budget& budget) {
  const auto reversed = [&](const Text& forward) {
    Items characters = items_of(Value(forward), budget);
    std::ranges::reverse(characters);
    return join(characters, {});
  };
  Items pieces = split(reversed(text), separator.is_present() ? Value(reversed(separator.text())) : separator,
                       limit, budget);
  for (Value& piece : pieces) piece = Value(reversed(piece.text()));
  std::ranges::reverse(pieces);
  return pieces;
}

Items split_lines(const Text& text, Budget& budget) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  Items lines;
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const std::string_view character = character_at(text.view(), at);
    const size_t end = at + (text.view().substr(at, 2) == "\r\n" ? 2 : character.size());
    if (kBreaks.find(code_point(character)) != std::u32string_view::npos) {
      add_piece(lines, text.slice(begin, at), budget);
      begin = end;
    }
    at = end;
  }
  if (begin < text.size()) add_piece(lines, text.slice(begin), budget);
  return lines;
}

Text join(const Items& items, const Text& separator) {
  Text joined;
  for (const Value& item : items) {
    if (&item != items.data()) joined.append(separator);
    joined.append(to_text(item));
  }
  return joined;
}

Text replace(const Text& text, const Value& old, const Text& with, int64_t limit, Budget& budget) {
  if (old.text().size() > 0) return join(split(text, old, limit, budget), with);
  Items characters = items_of(Value(text), budget);
  characters.emplace_back();
  Text result;
  for (int64_t i = 0; i < std::ssize(characters); ++i) {
    if (limit < 0 || i < limit) result.append(with);
    result.append(to_text(characters[i]));
  }
  return result;
}

Text change_case(const Text& text, Case wanted) {
  bool upper = wanted != Case::lower;
  return text.map_characters([&](std::string_view character) -> std::string {
    const bool raise = std::exchange(upper, starts_word_after(character, wanted));
    const int32_t code = code_point(character);
    if (raise && code == U'ß') return wanted == Case::upper || wanted == Case::title_words ? "SS" : "Ss";
    return to_utf8(raise ? utf8proc_toupper(code) : utf8proc_tolower(code));
  });
}

Text format_with_percent(const Text& format, const Items& values) {
  Text result;
  size_t next = 0;
  size_t at = 0;
  for (size_t mark = 0; (mark = format.view().find('%', at)) != std::string::npos; at = mark + 2) {
    result.append(format.slice(at, mark));
    const std::string_view field = format.view().substr(mark, 2);
    if (field == "%%") {
      result.append(format.slice(mark, mark + 1));
    } else if (field == "%s") {
      result.append(to_text(format_argument(values, next++)));
    } else if (field == "%r") {
      result.append(to_repr(format_argument(values, next++)));
    } else if (field == "%d") {
      result.append(std::to_string(format_argument(values, next++).integer()));
    } else {
      fail_input("the format '{}' is not supported", field);
    }
  }
  if (next < values.size()) fail_input("a format string has fewer fields than values");
  result.append(format.slice(at));
  return result;
}

Text format_with_braces(const Text& format, const Items& values, const Entries& named) {
  const std::string_view view = format.view();
  Text result;
  size_t next = 0;
  size_t at = 0;
  for (size_t mark = 0; (mark = view.find_first_of("{}", at)) != std::string::npos;) {
    const bool doubled = mark + 1 < view.size() && view[mark + 1] == view[mark];
    const size_t end = doubled ? mark + 1 : view.find('}', mark);
    if (end == std::string::npos || end == mark) fail_input("a format string has an unmatched brace");
    result.append(format.slice(at, doubled ? end : mark));
    if (!doubled)
      result.append(to_text(brace_field(view.substr(mark + 1, end - mark - 1), values, named, next)));
    at = end + 1;
  }
  result.append(format.slice(at));
  return result;
}

}  // namespace shoal::jinja
