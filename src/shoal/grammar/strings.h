// Rules for JSON strings and for free text. All of them read only valid UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/grammar/rules.h"

namespace shoal::grammar {

// How many characters or items; both ends are included.
struct CountRange {
  uint32_t fewest = 0;
  uint32_t most = kUnlimited;

  // The link before each one. With no upper limit the counter stops early, so that positions recur.
  Link one_more(StateId target) const {
    return {.target = target, .below = most, .counts_up_to = most == kUnlimited ? fewest : most};
  }
  Link enough(StateId target) const { return {.target = target, .at_least = fewest}; }

  auto operator<=>(const CountRange&) const = default;
};

// These two read a string with its quotes, and return. With `has_one_spelling`, it has no \u and no \/.
StateId add_string(Rules& rules, CountRange length, bool has_one_spelling);
StateId add_string_other_than(Rules& rules, const std::vector<std::string>& names);

// Text that is no JSON string, and then `next`.
struct OtherText {
  char closer;                    // the first character of what follows, which it cannot have
  bool has_escapes = false;       // Python's; then it has no control characters
  std::string_view not_starting;  // ASCII characters
};
StateId add_other_text(Rules& rules, CountRange length, const OtherText& kind, StateId next);

// Any text, up to and including the first `marker`, whose first character is ASCII and does not come in it
// again. With `may_return`, the text may also end without one.
StateId add_text_until(Rules& rules, std::string_view marker, StateId next, bool may_return = false);

// What `text`, which add_text_until() gave, reads if it starts with none of these ASCII characters.
StateId add_text_not_starting(Rules& rules, StateId text, std::string_view characters);

}  // namespace shoal::grammar
