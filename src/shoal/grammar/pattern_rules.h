// Rules for the texts that a Dfa takes, within limits on their length.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <tuple>
#include <utility>

#include "shoal/grammar/dfa.h"
#include "shoal/grammar/strings.h"

namespace shoal::grammar {

enum class Escapes : uint8_t { kJson, kPython, kNone };

// How a string is written. Each character has one spelling, or none.
struct Spelling {
  Escapes escapes;
  std::string_view barred;        // ASCII characters
  std::string_view not_starting;  // likewise
};

class PatternRules {
 public:
  explicit PatternRules(Rules& rules) : rules_(&rules) {}

  // Reads a text and goes to `next`; kNoState if there is none. It uses the counter.
  StateId text(const Dfa& dfa, CountRange length, const Spelling& spelling, StateId next);

 private:
  StateId character(const CharacterSet& set, Escapes escapes);
  void add_bytes(StateId from, uint8_t prefix, int following, CharacterSet::Range codes);

  Rules* rules_;
  Budget budget_{30'000'000,
                 "`minLength` is too large to enforce with `pattern`, or patterns are used too often"};
  std::map<std::pair<CharacterSet, Escapes>, StateId> characters_;
  std::map<std::pair<int, CharacterSet::Range>, StateId> continuations_;
};

}  // namespace shoal::grammar
