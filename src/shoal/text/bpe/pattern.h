// The regular expressions and fixed strings that tokenizers split and replace by.
#pragma once

#include <functional>
#include <string_view>

#include "shoal/text/bpe/setting.h"
#include "shoal/text/regex.h"

namespace shoal::bpe {

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Immutable and cheap to copy.
class Pattern {
 public:
  static Pattern regex(std::string_view expression);
  static Pattern literal(std::string_view text);
  // From {"Regex": ...} or {"String": ...}.
  static Pattern from(const Setting& setting);

  // Whether this is the expression that GPT-2, Qwen2 or Llama 3 finds words with. None of those looks back,
  // and in each a space after a visible character starts a new match.
  bool finds_words() const { return finds_words_; }

  // Calls found(begin, end) for each match in turn. Bytes that are not UTF-8 are in no match.
  void for_each_match(std::string_view text, const std::function<void(size_t, size_t)>& found) const;

 private:
  Pattern(Regex regex, bool finds_words) : regex_(std::move(regex)), finds_words_(finds_words) {}

  Regex regex_;
  bool finds_words_;
};

}  // namespace shoal::bpe
