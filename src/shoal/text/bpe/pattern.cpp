#include "shoal/text/bpe/pattern.h"

#include <array>

#include "shoal/base/error.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal::bpe {
namespace {

// Tokenizers' expressions are written for Oniguruma. Its \s leaves out U+180E, unlike PCRE2's, and PCRE2
// would silently misread its nested and intersected classes.
std::string from_oniguruma(std::string_view expression) {
  std::string result;
  bool in_class = false;
  while (!expression.empty()) {
    const size_t size = expression[0] == '\\' ? 2 : 1;
    const std::string_view item = expression.substr(0, size);
    if (in_class && (item == "[" || expression.starts_with("&&"))) {
      fail_input("nested and intersected character classes are not supported");
    }
    if (item == "[" || item == "]") in_class = item == "[";
    if (item == "\\s" || item == "\\S") {
      result += item == "\\s" ? "\\p{White_Space}" : "\\P{White_Space}";
    } else {
      result += item;
    }
    expression.remove_prefix(item.size());
  }
  return result;
}

bool is_word_expression(std::string_view expression) {
  // Qwen2's and Llama 3's differ only in how many digits make a word.
  const auto with_digits = [](std::string_view digits) {
    return std::string(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)")
        .append(digits)
        .append(R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
  };
  return expression == kGpt2Words || expression == with_digits("\\p{N}") ||
         expression == with_digits("\\p{N}{1,3}");
}

// What every word expression matches at `from`, if that is ASCII letters after at most one space; else 0.
// Most words are such, and a call into PCRE2 costs more than all else that is done for one.
size_t plain_word_end(std::string_view text, size_t from) {
  const size_t first = from + static_cast<size_t>(text[from] == ' ');
  size_t end = first;
  while (end < text.size() && static_cast<uint8_t>((text[end] | 0x20) - 'a') < 26) ++end;
  const bool may_go_on = end < text.size() && static_cast<uint8_t>(text[end]) >= 0x80;
  return end == first || may_go_on ? 0 : end;
}

}  // namespace

Pattern Pattern::regex(std::string_view expression) {
  return {Regex(from_oniguruma(expression), Regex::kMultiline), is_word_expression(expression)};
}

Pattern Pattern::literal(std::string_view text) { return {Regex(std::string(text), Regex::kLiteral), false}; }

Pattern Pattern::from(const Setting& setting) {
  const bool is_regex = setting.has("Regex");
  const std::string text = setting[is_regex ? "Regex" : "String"].text();
  try {
    return is_regex ? regex(text) : literal(text);
  } catch (const InputError& error) {
    setting.reject(fmt::format("cannot be compiled: {}", error.what()));
  }
}

void Pattern::for_each_match(std::string_view text, const std::function<void(size_t, size_t)>& found) const {
  Regex::Search search(regex_, text.size());
  std::array<size_t, 2> word{};
  const auto find = [&](std::string_view valid, size_t from) -> std::span<const size_t> {
    word = {from, finds_words_ && from < valid.size() ? plain_word_end(valid, from) : 0};
    return word[1] > 0 ? word : search.find(valid, from);
  };
  for (size_t start = 0; start < text.size();) {
    const std::string_view valid = text.substr(start, valid_prefix(text.substr(start)));
    size_t from = 0;
    size_t last_end = std::string_view::npos;
    for (std::span<const size_t> match = find(valid, from); !match.empty(); match = find(valid, from)) {
      const size_t begin = match[0];
      const size_t end = match[1];
      if (end != last_end) found(start + begin, start + end);  // no empty match straight after another
      from = last_end = end;
      if (end == valid.size()) break;
      if (begin == end) from += first_character(valid.substr(end)).size;
    }
    start += valid.size() + 1;
  }
}

}  // namespace shoal::bpe
