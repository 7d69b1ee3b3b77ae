#include "shoal/text/call_scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <utility>

#include "shoal/base/json.h"
#include "shoal/base/strings.h"
#include "shoal/jinja/text.h"

namespace shoal {

bool is_bare_name(std::string_view name, std::string_view follower) {
  return !name.empty() && name.find_first_of("')]}") != 0 && CallScanner(name).name(follower) == name;
}

char CallScanner::peek() {
  saw_end_ = saw_end_ || at_ == text_.size();
  return at_ == text_.size() ? '\0' : text_[at_];
}

void CallScanner::skip_blanks() {
  while (is_blank_byte(peek())) ++at_;
}

// Stops where the text departs from the pattern.
bool CallScanner::match(std::string_view pattern) {
  return std::ranges::all_of(without_blanks(pattern), [&](char byte) {
    if (is_blank_byte(byte)) {
      skip_blanks();
      return true;
    }
    return take_exactly({&byte, 1});
  });
}

bool CallScanner::ends_inside(std::string_view pattern) {
  const size_t begin = at_;
  skip_blanks();
  const bool is_cut = !match(pattern) && at_ == text_.size();
  at_ = begin;
  return is_cut;
}

bool CallScanner::take(std::string_view pattern) {
  if (without_blanks(pattern).empty()) return true;
  skip_blanks();
  const size_t begin = at_;
  if (match(pattern)) return true;
  at_ = begin;
  return false;
}

bool CallScanner::take_exactly(std::string_view text) {
  const std::string_view rest = text_.substr(at_);
  if (rest.starts_with(text)) {
    at_ += text.size();
    return true;
  }
  saw_end_ = saw_end_ || text.starts_with(rest);
  return false;
}

std::optional<std::string_view> CallScanner::until(std::string_view marker) {
  const size_t end = text_.find(marker, at_);
  saw_end_ = saw_end_ || end == std::string::npos;
  if (end == std::string::npos) return std::nullopt;
  const size_t begin = std::exchange(at_, end + marker.size());
  return text_.substr(begin, end - begin);
}

std::string_view CallScanner::name(std::string_view follower) {
  skip_blanks();
  const std::string ends = std::string("\n\"<>").append(without_blanks(follower).substr(0, 1));
  const size_t begin = std::exchange(at_, std::min(text_.find_first_of(ends, at_), text_.size()));
  peek();
  return without_blanks(text_.substr(begin, at_ - begin));
}

std::optional<std::string> CallScanner::key(std::string_view follower, std::string_view quote) {
  skip_blanks();
  if (peek() == '"' || peek() == '\'' || (!quote.empty() && peek() == quote.front())) return string(quote);
  const std::string_view bare = name(follower);
  return bare.empty() ? std::nullopt : std::optional<std::string>(bare);
}

std::optional<Json> CallScanner::json() {
  skip_blanks();
  const size_t begin = at_;
  size_t depth = 0;
  for (bool in_string = false; depth > 0 || at_ == begin; ++at_) {
    const char byte = peek();
    if (!in_string && (byte == '{' || byte == '[')) ++depth;
    // A marker outside any string shows that the brackets will never close.
    if (byte == '\0' || depth == 0 || byte == (in_string ? '\n' : '<')) return std::nullopt;
    if (in_string && byte == '\\' && at_ + 1 < text_.size()) ++at_;
    if (byte == '"') in_string = !in_string;
    if (!in_string && (byte == '}' || byte == ']')) --depth;
  }
  Json value = json_or_null(text_.substr(begin, at_ - begin));
  if (value.is_null()) return std::nullopt;
  return std::make_optional<Json>(std::move(value));
}

// After a backslash. As in Python, an escape that is not known stands for itself.
bool CallScanner::add_escaped(std::string& text) {
  constexpr std::string_view kLetters = "nrtbf/\\'\"";
  constexpr std::string_view kMeanings = "\n\r\t\b\f/\\'\"";
  const char letter = peek();
  const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  if (digits == 0) {
    const size_t known = kLetters.find(letter);
    text += known == std::string::npos ? '\\' : kMeanings[known];
    at_ += known == std::string::npos ? 0 : 1;
    return true;
  }
  const auto read_code = [&](int32_t& code) {
    const size_t begin = at_;
    while (at_ < begin + digits && std::isxdigit(static_cast<unsigned char>(peek())) != 0) ++at_;
    return at_ == begin + digits &&
           std::from_chars(&text_[begin], text_.data() + at_, code, 16).ec == std::errc();
  };
  ++at_;
  int32_t code = 0;
  if (!read_code(code) || code > 0x10FFFF) return false;
  if (code >= 0xD800 && code < 0xE000) {
    int32_t low = 0;
    if (code >= 0xDC00 || !take_exactly("\\u") || !read_code(low) || low < 0xDC00 || low >= 0xE000)
      return false;
    code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
  }
  text += jinja::to_utf8(code);
  return true;
}

std::optional<std::string> CallScanner::string(std::string_view quote) {
  if (!quote.empty() && take_exactly(quote)) return std::optional<std::string>(until(quote));
  const char mark = peek();
  if (mark != '"' && mark != '\'') return std::nullopt;
  std::string text;
  for (++at_; peek() != mark;) {
    if (at_ == text_.size()) return std::nullopt;
    const char byte = text_[at_++];
    if (byte != '\\') {
      text += byte;
    } else if (!add_escaped(text)) {
      return std::nullopt;
    }
  }
  ++at_;
  return text;
}

std::optional<Json> CallScanner::word() {
  const size_t begin = at_;
  while (std::isalnum(static_cast<unsigned char>(peek())) != 0 || peek() == '.' || peek() == '-' ||
         peek() == '+')
    ++at_;
  const std::string_view text = text_.substr(begin, at_ - begin);
  if (text == "null" || text == "None") return std::make_optional<Json>();
  Json value = json_or_null(text == "True" || text == "False" ? ascii_lower(text) : std::string(text));
  if (value.is_null()) return std::nullopt;
  return std::make_optional<Json>(std::move(value));
}

std::optional<Json> CallScanner::items(std::string_view close, std::string_view quote, int depth) {
  Json all = close == "}" ? Json::object() : Json::array();
  for (bool may_go_on = true; !take(close); may_go_on = take(",")) {
    if (!may_go_on) return std::nullopt;
    const std::optional<std::string> label = all.is_object() ? key(":", quote) : std::nullopt;
    if (all.is_object() && !(label && take(":"))) return std::nullopt;
    std::optional<Json> item = literal(quote, depth + 1);
    if (!item) return std::nullopt;
    (label ? all[*label] : all.emplace_back()) = std::move(*item);
  }
  return std::make_optional<Json>(std::move(all));
}

std::optional<Json> CallScanner::literal(std::string_view quote, int depth) {
  // The arguments are one level more.
  if (depth + 1 >= kMaxJsonDepth) return std::nullopt;
  if (take("{")) return items("}", quote, depth);
  if (take("[")) return items("]", quote, depth);
  if (take("(")) return items(")", quote, depth);
  if (peek() != '"' && peek() != '\'' && (quote.empty() || peek() != quote.front())) return word();
  std::optional<std::string> text = string(quote);
  if (!text) return std::nullopt;
  return std::make_optional<Json>(std::move(*text));
}

}  // namespace shoal
