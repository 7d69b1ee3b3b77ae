#include "shoal/text/bpe/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>
#include <optional>

#include "shoal/base/error.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal::bpe {
namespace {

template <class T>
using PcreOwned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR pcre_bytes(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string pcre_message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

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

// Successive searches with one expression.
class PcreSearch {
 public:
  PcreSearch(const pcre2_code* code, bool jit, size_t text_size) : code_(code), jit_(jit) {
    if (!data_ || !context_) throw std::bad_alloc();
    // Room to backtrack over the whole text many times, which still stops an exponential expression.
    const uint64_t steps = 10'000'000 + uint64_t{64} * text_size;
    pcre2_set_match_limit(context_.get(), static_cast<uint32_t>(std::min<uint64_t>(steps, UINT32_MAX)));
  }

  // The text must be valid UTF-8.
  std::optional<std::pair<size_t, size_t>> find(std::string_view text, size_t from) {
    int result = PCRE2_ERROR_JIT_STACKLIMIT;
    if (jit_)
      result = pcre2_jit_match(code_, pcre_bytes(text), text.size(), from, 0, data_.get(), context_.get());
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) {  // the interpreter backtracks on the heap
      result = pcre2_match(code_, pcre_bytes(text), text.size(), from, PCRE2_NO_JIT | PCRE2_NO_UTF_CHECK,
                           data_.get(), context_.get());
    }
    if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (result < 0)
      fail_input("the tokenizer's regular expression failed on this text: {}", pcre_message(result));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data_.get());
    return std::pair(bounds[0], bounds[1]);
  }

 private:
  const pcre2_code* code_;
  bool jit_;
  PcreOwned<pcre2_match_data> data_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  PcreOwned<pcre2_match_context> context_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

struct Pattern::Compiled {
  PcreOwned<pcre2_code> code{nullptr, pcre2_code_free};
  bool jit = false;
  bool finds_words;

  Compiled(const std::string& expression, uint32_t options, bool words = false) : finds_words(words) {
    int error = 0;
    PCRE2_SIZE position = 0;
    code.reset(pcre2_compile(pcre_bytes(expression), expression.size(), options, &error, &position, nullptr));
    if (!code) throw InputError(pcre_message(error));
    size_t jit_size = 0;
    pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
    pcre2_pattern_info(code.get(), PCRE2_INFO_JITSIZE, &jit_size);
    jit = jit_size > 0;
  }
};

Pattern Pattern::regex(std::string_view expression) {
  constexpr uint32_t kOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  return Pattern(
      std::make_shared<const Compiled>(from_oniguruma(expression), kOptions, is_word_expression(expression)));
}

Pattern Pattern::literal(std::string_view text) {
  return Pattern(std::make_shared<const Compiled>(std::string(text), PCRE2_UTF | PCRE2_LITERAL));
}

Pattern Pattern::from(const Setting& setting) {
  const bool is_regex = setting.has("Regex");
  const std::string text = setting[is_regex ? "Regex" : "String"].text();
  try {
    return is_regex ? regex(text) : literal(text);
  } catch (const InputError& error) {
    setting.reject(fmt::format("cannot be compiled: {}", error.what()));
  }
}

bool Pattern::finds_words() const { return compiled_->finds_words; }

void Pattern::for_each_match(std::string_view text, const std::function<void(size_t, size_t)>& found) const {
  PcreSearch search(compiled_->code.get(), compiled_->jit, text.size());
  const auto find = [&](std::string_view valid, size_t from) {
    const size_t end = finds_words() && from < valid.size() ? plain_word_end(valid, from) : 0;
    return end > 0 ? std::pair(from, end) : search.find(valid, from);
  };
  for (size_t start = 0; start < text.size();) {
    const std::string_view valid = text.substr(start, valid_prefix(text.substr(start)));
    size_t from = 0;
    size_t last_end = std::string_view::npos;
    while (const auto match = find(valid, from)) {
      const auto [begin, end] = *match;
      if (end != last_end) found(start + begin, start + end);  // no empty match straight after another
      from = last_end = end;
      if (end == valid.size()) break;
      if (begin == end) from += first_character(valid.substr(end)).size;
    }
    start += valid.size() + 1;
  }
}

}  // namespace shoal::bpe
