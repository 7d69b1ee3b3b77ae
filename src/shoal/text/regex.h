// Regular expressions in PCRE2's syntax, over UTF-8.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

// Immutable and cheap to copy. Throws InputError, naming the pattern, if it does not compile or backtracks
// without end.
class Regex {
 public:
  enum Option : uint8_t { kIgnoreCase = 1, kMultiline = 2, kLiteral = 4, kAtStart = 8, kAtEnd = 16 };

  explicit Regex(std::string pattern, unsigned options = 0);

  // Both throw InputError if the text is not UTF-8.
  bool matches(std::string_view text) const;
  // Of each match from left to right: the first group that took part in it, or else the whole match.
  std::vector<std::string_view> find_all(std::string_view text) const;

  // Successive searches of texts of up to that size. The regex must outlive it.
  class Search {
   public:
    Search(const Regex& regex, size_t text_size);

    // The start and end of the match and of each group, until the next call; empty if there is no match. The
    // text must be UTF-8, and `from` the start of a character.
    std::span<const size_t> find(std::string_view text, size_t from);

   private:
    const Regex& regex_;
    std::shared_ptr<void> data_, context_;
  };

 private:
  Search checked_search(std::string_view text) const;

  std::string pattern_;
  std::shared_ptr<void> code_;
  bool is_jit_compiled_ = false;
};

}  // namespace shoal
