// Regular expressions from the user, in PCRE2's syntax, over UTF-8.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::score {

// Throws InputError, naming the pattern, if it does not compile or backtracks without end.
class Regex {
 public:
  Regex(std::string pattern, bool ignore_case);

  bool matches_start(std::string_view text) const;

  // Of each match from left to right: the first group that took part in it, or else the whole match.
  std::vector<std::string_view> find_all(std::string_view text) const;

 private:
  // The start and end of the match and of each group; empty if there is no match.
  std::vector<size_t> search(std::string_view text, size_t from, bool anchored) const;
  [[noreturn]] void refuse(int error) const;

  std::string pattern_;
  std::shared_ptr<void> code_;
};

}  // namespace shoal::score
