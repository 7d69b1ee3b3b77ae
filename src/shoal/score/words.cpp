#include "shoal/score/words.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "shoal/text/bpe/unicode.h"

namespace shoal::score {
namespace {

// The English list of AXLearn's tool-use metrics (Apple, Apache-2.0), less the words with an apostrophe,
// which cannot occur once punctuation is gone.
// clang-format off
constexpr auto kStopWords = std::to_array<std::string_view>({
    "a", "about", "above", "after", "again", "against", "ain", "all", "am", "an", "and", "any", "are",
    "aren", "as", "at", "be", "because", "been", "before", "being", "below", "between", "both", "but", "by",
    "can", "couldn", "d", "did", "didn", "do", "does", "doesn", "doing", "don", "down", "during", "each",
    "few", "for", "from", "further", "had", "hadn", "has", "hasn", "have", "haven", "having", "he", "her",
    "here", "hers", "herself", "him", "himself", "his", "how", "i", "if", "in", "into", "is", "isn", "it",
    "its", "itself", "just", "ll", "m", "ma", "me", "mightn", "more", "most", "mustn", "my", "myself",
    "needn", "no", "nor", "not", "now", "o", "of", "off", "on", "once", "only", "or", "other", "our",
    "ours", "ourselves", "out", "over", "own", "re", "s", "same", "shan", "she", "should", "shouldn", "so",
    "some", "such", "t", "than", "that", "the", "their", "theirs", "them", "themselves", "then", "there",
    "these", "they", "this", "those", "through", "to", "too", "under", "until", "up", "ve", "very", "was",
    "wasn", "we", "were", "weren", "what", "when", "where", "which", "while", "who", "whom", "why", "will",
    "with", "won", "wouldn", "y", "you", "your", "yours", "yourself", "yourselves",
});
// clang-format on

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower;
  while (!text.empty()) {
    const bpe::Character character = bpe::first_character(text);
    if (character.valid()) {
      bpe::append_character(lower, utf8proc_tolower(character.code));
    } else {
      lower += text.substr(0, character.size);
    }
    text.remove_prefix(character.size);
  }
  return lower;
}

std::string without_punctuation(std::string_view text) {
  std::string kept(text);
  std::erase_if(kept, [](unsigned char c) { return c < 128 && std::ispunct(c) != 0; });
  return kept;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(bpe::leading_space(text));
  text.remove_suffix(bpe::trailing_space(text));
  return text;
}

std::vector<std::string> lenient_words(std::string_view text) {
  const std::string plain = without_punctuation(lower_case(text));
  std::vector<std::string> words(1);
  for (std::string_view rest = trimmed(plain); !rest.empty();) {
    const size_t space = bpe::leading_space(rest);
    const size_t size = space > 0 ? space : bpe::first_character(rest).size;
    if (space > 0) {
      words.emplace_back();
    } else {
      words.back() += rest.substr(0, size);
    }
    rest.remove_prefix(size);
  }
  const auto counts = [](std::string_view word) {
    return !word.empty() && !std::ranges::binary_search(kStopWords, word);
  };
  while (!words.empty() && !counts(words.back())) words.pop_back();
  words.erase(words.begin(), std::ranges::find_if(words, counts));
  return words;
}

std::string squeezed(std::string_view text) {
  std::string kept = lower_case(text);
  std::erase_if(kept,
                [](char c) { return std::string_view(" ,./-_*?+^").find(c) != std::string_view::npos; });
  std::ranges::replace(kept, '\'', '"');
  return kept;
}

}  // namespace shoal::score
