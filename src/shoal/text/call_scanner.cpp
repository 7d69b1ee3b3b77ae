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

size_t partial_marker_size(std::string_view text, std::string_view marker) {
  size_t size = std::min(text.size(), marker.size());
  while (!marker.starts_with(text.substr(text.size() - size))) --size;
  return size;
}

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

std::string_view CallScanner::rest_before(std::string_view marker) const {
  const std::string_view rest = text_.substr(at_);
  return rest.substr(0, rest.size() - partial_marker_size(rest, marker));
}

std::optional<Json> CallScanner::take_begun() {
  if (!begun_) return std::nullopt;
  return std::make_optional<Json>(std::move(*std::exchange(begun_, nullptr)));
}

void CallScanner::put(Json& object, const std::string& key, Json value) const {
  if (!is_streamed_ || !object.contains(key)) object[key] = std::move(value);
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
  if (is_streamed_) return peek() == '{' || peek() == '[' ? literal("") : std::nullopt;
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
  const auto cut_off = [&](std::string_view text) {
    if (is_streamed_) begun_ = std::make_shared<Json>(text);
    return std::nullopt;
  };
  if (!quote.empty() && take_exactly(quote)) {
    const std::optional<std::string_view> text = until(quote);
    return text ? std::optional<std::string>(text) : cut_off(rest_before(quote));
  }
  const char mark = peek();
  if (mark != '"' && mark != '\'') return std::nullopt;
  std::string text;
  for (++at_; peek() != mark;) {
    if (at_ == text_.size()) return cut_off(text);
    const char byte = text_[at_++];
    if (byte != '\\') {
      text += byte;
    } else if (peek() == '\0' || !add_escaped(text)) {
      return cut_off(text);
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
  if (is_streamed_ && at_ == text_.size()) return std::nullopt;
  const std::string_view text = text_.substr(begin, at_ - begin);
  if (text == "null" || text == "None") return std::make_optional<Json>();
  Json value = json_or_null(text == "True" || text == "False" ? ascii_lower(text) : std::string(text));
  if (value.is_null()) return std::nullopt;
  return std::make_optional<Json>(std::move(value));
}

std::optional<Json> CallScanner::items(std::string_view close, std::string_view quote, int depth) {
  Json all = close == "}" ? Json::object() : Json::array();
  const auto cut_off = [&] {
    begun_ = is_streamed_ ? std::make_shared<Json>(std::move(all)) : nullptr;
    return std::nullopt;
  };
  for (bool may_go_on = true; !take(close); may_go_on = take(",")) {
    if (!may_go_on) return cut_off();
    const std::optional<std::string> label = all.is_object() ? key(":", quote) : std::nullopt;
    if (all.is_object() && !(label && take(":"))) return cut_off();
    std::optional<Json> item = literal(quote, depth + 1);
    const bool is_whole = item.has_value();
    if (!is_whole) item = take_begun();
    if (item && label) put(all, *label, std::move(*item));
    if (item && !label) all.push_back(std::move(*item));
    if (!is_whole) return cut_off();
  }
  return std::make_optional<Json>(std::move(all));
}

std::optional<Json> CallScanner::literal(std::string_view quote, int depth) {
  begun_.reset();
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
