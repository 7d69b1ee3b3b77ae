#include "shoal/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "shoal/base/text_file.h"
#include "shoal/jinja/limits.h"
#include "shoal/jinja/text.h"

namespace shoal::jinja {
namespace {

bool is_decimal_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_part(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_decimal_digit(c);
}

// Every line ending becomes \n, and the last one is dropped.
std::string with_plain_newlines(std::string_view source) {
  std::string plain(source);
  unify_line_ends(plain);
  if (plain.ends_with('\n')) plain.pop_back();
  return plain;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(with_plain_newlines(source)) {}

  std::vector<Lexeme> run() {
    while (read_data(next_opening())) {
      const char kind = peek(1);
      advance(opening_size(at_));
      if (kind == '#') {
        skip_comment();
      } else if (kind == '%' && word_ends_tag(at_, "raw")) {
        read_raw();
      } else {
        read_tag(kind == '%');
      }
    }
    add(Kind::end, "");
    return std::move(lexemes_);
  }

 private:
  using Kind = Lexeme::Kind;

  [[noreturn]] void refuse(std::string_view what) const { fail_input("line {}: {}", line_, what); }
  std::string_view rest() const { return std::string_view(source_).substr(at_); }
  char peek(size_t ahead = 0) const { return at_ + ahead < source_.size() ? source_[at_ + ahead] : '\0'; }
  void add(Kind kind, std::string_view text) {
    lexemes_.push_back({.kind = kind, .text = std::string(text), .line = line_});
  }

  std::string_view advance(size_t count) {
    const std::string_view passed = rest().substr(0, count);
    line_ += static_cast<int>(std::ranges::count(passed, '\n'));
    at_ += passed.size();
    return passed;
  }

  size_t after_space(size_t at) const {
    while (at < source_.size() && is_space(character_at(source_, at))) at += character_at(source_, at).size();
    return at;
  }

  size_t opening_size(size_t at) const { return source_[at + 2] == '-' || source_[at + 2] == '+' ? 3 : 2; }

  size_t next_opening() const {
    size_t at = source_.find('{', at_);
    while (at != std::string::npos && std::string_view("{%#").find(source_[at + 1]) == std::string::npos) {
      at = source_.find('{', at + 1);
    }
    return std::min(at, source_.size());
  }

  // Reads up to `opening`, less the white space that the tag there removes. False at the end of the source.
  bool read_data(size_t opening) {
    const bool starts_line = at_ == 0 || source_[at_ - 1] == '\n';
    std::string_view data = advance(opening - at_);
    if (peek(2) == '-') {
      data = data.substr(0, kept_by_strip(data).end);
    } else if (!rest().empty() && peek(1) != '{' && peek(2) != '+') {
      const size_t last_line = data.rfind('\n') + 1;
      const bool is_indent = (last_line > 0 || starts_line) && kept_by_strip(data.substr(last_line)).end == 0;
      if (is_indent) data = data.substr(0, last_line);
    }
    if (!data.empty()) add(Kind::data, data);
    return !rest().empty();
  }

  // Passes `closing` and the white space that it removes, if it is next.
  bool close(std::string_view closing, bool trims_newline) {
    const char sign = peek() == '-' || (peek() == '+' && closing != "}}") ? peek() : '\0';
    const size_t sign_size = sign == '\0' ? 0 : 1;
    if (!rest().substr(sign_size).starts_with(closing)) return false;
    advance(sign_size + closing.size());
    if (sign == '-') advance(after_space(at_) - at_);
    if (sign == '\0' && trims_newline && peek() == '\n') advance(1);
    return true;
  }

  void skip_comment() {
    if (rest().find("#}") == std::string::npos) refuse("a comment is never closed");
    while (!close("#}", true)) advance(1);
  }

  bool word_ends_tag(size_t at, std::string_view word) const {
    at = after_space(at);
    if (source_.compare(at, word.size(), word) != 0) return false;
    const std::string_view after = std::string_view(source_).substr(after_space(at + word.size()));
    return after.starts_with("%}") || after.starts_with("-%}") || after.starts_with("+%}");
  }

  void read_raw() {
    while (!close("%}", false)) advance(1);
    size_t end = source_.find("{%", at_);
    while (end != std::string::npos && !word_ends_tag(end + opening_size(end), "endraw")) {
      end = source_.find("{%", end + 2);
    }
    if (end == std::string::npos) refuse("'raw' is never closed");
    read_data(end);
    while (!close("%}", true)) advance(1);
  }

  void read_tag(bool is_statement) {
    add(is_statement ? Kind::open_tag : Kind::open_print, "");
    for (open_braces_ = 0;;) {
      advance(after_space(at_) - at_);
      if (rest().empty()) refuse("a tag is never closed");
      const int line = line_;
      if (open_braces_ <= 0 && close(is_statement ? "%}" : "}}", is_statement)) {
        lexemes_.push_back({.kind = Kind::close, .line = line});
        return;
      }
      read_lexeme();
    }
  }

  void read_lexeme() {
    if (is_decimal_digit(peek())) {
      read_number();
    } else if (is_name_part(peek())) {
      add(Kind::name, advance(std::ranges::find_if_not(rest(), is_name_part) - rest().begin()));
    } else if (peek() == '"' || peek() == '\'') {
      read_string();
    } else {
      read_symbol();
    }
  }

  void read_symbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (!rest().starts_with(pair)) continue;
      add(Kind::symbol, advance(2));
      return;
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(peek()) == std::string::npos) {
      refuse(fmt::format("unexpected character U+{:04X}", code_point(rest())));
    }
    open_braces_ += static_cast<int>(peek() == '{') - static_cast<int>(peek() == '}');
    add(Kind::symbol, advance(1));
  }

  std::string read_digits() {
    std::string digits;
    for (; is_decimal_digit(peek()) || (peek() == '_' && is_decimal_digit(peek(1))); advance(1)) {
      if (peek() != '_') digits += peek();
    }
    return digits;
  }

  void read_number() {
    const bool is_index = source_[at_ - 1] == '.';  // as in rows.0.1
    std::string digits = read_digits();
    const size_t whole_size = digits.size();
    if (!is_index && peek() == '.' && is_decimal_digit(peek(1))) {
      digits += advance(1);
      digits += read_digits();
    }
    const size_t exponent = peek(1) == '-' || peek(1) == '+' ? 2 : 1;
    if (!is_index && (peek() == 'e' || peek() == 'E') && is_decimal_digit(peek(exponent))) {
      digits += advance(exponent);
      digits += read_digits();
    }
    add(digits.size() == whole_size ? Kind::integer : Kind::real, digits);
  }

  void read_string() {
    const char quote = advance(1)[0];
    Lexeme string{.kind = Kind::string, .line = line_};
    while (peek() != quote) {
      if (rest().empty()) fail_input("line {}: a string is never closed", string.line);
      const char c = advance(1)[0];
      string.text += c == '\\' ? read_escape() : std::string(1, c);
    }
    advance(1);
    lexemes_.push_back(std::move(string));
  }

  std::string read_escape() {
    if (const size_t i = std::string_view("\\'\"abfnrtv\n").find(peek()); i != std::string::npos) {
      advance(1);
      return std::string(std::string_view("\\'\"\a\b\f\n\r\t\v").substr(i, 1));
    }
    if (const size_t i = std::string_view("xuU").find(peek()); i != std::string::npos) {
      advance(1);
      return read_code(size_t{2} << i, 16);
    }
    if (peek() == 'N') refuse("the escape \\N is not supported");
    size_t octal = 0;
    while (octal < 3 && peek(octal) >= '0' && peek(octal) <= '7') ++octal;
    return octal > 0 ? read_code(octal, 8) : "\\";
  }

  std::string read_code(size_t count, int base) {
    const std::string_view digits = advance(count);
    uint32_t code = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), code, base);
    const bool complete = error == std::errc() && static_cast<size_t>(end - digits.data()) == count;
    if (!complete || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
      refuse("an escape names no character");
    return to_utf8(static_cast<int32_t>(code));
  }

  std::string source_;
  size_t at_ = 0;
  int line_ = 1;
  int open_braces_ = 0;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  if (source.size() > kMaxSourceBytes)
    fail_input("line 1: the source is longer than {} MiB", kMaxSourceBytes >> 20);
  return Lexer(source).run();
}

bool is_identifier(std::string_view text) {
  return !text.empty() && !is_decimal_digit(text[0]) && std::ranges::all_of(text, is_name_part);
}

}  // namespace shoal::jinja
