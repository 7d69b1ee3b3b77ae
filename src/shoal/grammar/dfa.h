// Regular expressions, any number of them at once, as one deterministic automaton over code points.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/grammar/budget.h"
#include "shoal/grammar/characters.h"

namespace shoal::grammar {

// A pattern may match anywhere in the text. Where validators would disagree, the text is not taken.
struct TextTerms {
  std::vector<std::string> matched;
  std::vector<std::string> unmatched;
  std::vector<std::string> other_than;  // whole texts

  auto operator<=>(const TextTerms&) const = default;
};

struct Dfa {
  struct Edge {
    uint32_t set;
    uint32_t target;
  };
  struct State {
    std::vector<Edge> edges;
    bool is_final = false;
  };

  std::vector<CharacterSet> sets;
  std::vector<State> states;  // the first is the start; some may lead nowhere

  bool takes(std::string_view text) const;
};

// The automata of one grammar, which share a budget.
class Dfas {
 public:
  // Throws InputError for a pattern that parse_regex() refuses, and for too many states.
  const Dfa& of(const TextTerms& terms);

 private:
  std::map<TextTerms, Dfa> known_;
  Budget budget_{8'000'000, "the schema's patterns are too many or too involved to enforce"};
};

}  // namespace shoal::grammar
