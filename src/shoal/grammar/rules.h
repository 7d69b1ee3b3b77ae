// A grammar as a graph of states over bytes, in which a link may call another part of the graph.
// A reader is at a state, with a counter and a stack of callers. The stack is as deep as the JSON nests.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shoal::grammar {

using StateId = uint32_t;

// A byte, or from kFirstMarker on a marker of some reply format, written as a special token.
using Symbol = uint16_t;
constexpr Symbol kFirstMarker = 256;
constexpr size_t kSymbolCount = kFirstMarker + 64;

constexpr StateId kReturn = 0;  // goes back to the caller, or with none completes the reply
constexpr StateId kNoState = std::numeric_limits<StateId>::max();
constexpr uint32_t kUnlimited = std::numeric_limits<uint32_t>::max();

constexpr size_t kMaxStates = 1 << 17;
constexpr uint32_t kMaxNesting = 64;
constexpr size_t kMaxChoices = 256;
constexpr uint32_t kMaxUniqueItems = 128;
constexpr uint32_t kMaxDistinctKeys = 32;

constexpr size_t kAllocationBytes = 32;  // at most, that malloc adds to a small block

template <class Item>
size_t heap_bytes(const std::vector<Item>& items) {
  constexpr size_t kPage = 4096;
  const size_t bytes = items.capacity() * sizeof(Item);
  return bytes == 0 ? 0 : bytes + (bytes < 16 * kPage ? kAllocationBytes : kPage);
}

struct Edge {
  Symbol first;
  Symbol last;
  StateId target;
};

// Is followed without reading anything. Whoever sets limits sees to it that they strand no reader.
struct Link {
  StateId target;
  StateId callee = kNoState;  // is read first, with a counter of its own
  uint32_t at_least = 0;      // open only to a counter in [at_least, below)
  uint32_t below = kUnlimited;
  uint32_t counts_up_to = 0;  // adds one to a counter that is less than this
};

// A part of a list whose items must differ: an array with `uniqueItems`, or the keys under `minProperties`.
enum class Role : uint8_t { kNone, kBracket, kComma, kItem };

struct State {
  std::vector<Edge> edges;
  std::vector<Link> links;
  // If not 0, any plain text (token_trie.h) may follow, while the counter stays within this.
  uint32_t text_limit = 0;
  // The fewest further callers with which kReturn can be reached; more than kMaxNesting if it cannot.
  uint8_t nesting = kMaxNesting + 1;
  Role role = Role::kNone;  // of what a call that returns here has read
};

// A lower limit strands no reader only if `state` reads `count` different texts, which is not known until
// the rules are finished.
struct Promise {
  StateId state;
  uint32_t count;
  std::string failure;
};

// Built from the end: each method that takes `next` gives a new state that reads something and goes there.
struct Rules {
  std::vector<State> states{1};
  StateId start = kReturn;
  std::vector<Promise> promises;
  std::string contradiction;  // the first that was seen, in case no reply is possible
  bool has_unique_items = false;
  uint32_t most_distinct_keys = 0;  // in one object
  size_t listed_item_bytes = 0;     // of the values that `enum` gives for unique items
  size_t widest = 0;                // the most states that links lead to from one
  size_t arrow_count = 0;           // of edges and links

  size_t bytes() const;
  // That a reply has to remember at once. Objects may lie in each other, but lists of unique items may not.
  size_t most_unique_items() const {
    return (has_unique_items ? kMaxUniqueItems : 0) + (size_t{most_distinct_keys} * kMaxNesting);
  }

  // These throw InputError if the rules grow too large.
  StateId add_state();
  void add_edge(StateId from, Symbol first, Symbol last, StateId target);
  void add_link(StateId from, Link link);

  StateId link(Link link);
  StateId call(StateId callee, StateId next) { return link({.target = next, .callee = callee}); }
  // For a call that reads something of that role to return to.
  StateId after(Role role, StateId next);
  StateId either(StateId one, StateId other);
  StateId literal(std::string_view text, StateId next);
  // A format's text, each marker in it as its special token or spelt out.
  StateId marker(std::string_view text, StateId next);
  // The same, but its line breaks, and a space at either end, may be left out.
  StateId loose(std::string_view text, StateId next);
  // Each text, then its state. They share their common starts, so many cost a reader no more than one.
  StateId one_of(std::span<const std::pair<std::string, StateId>> choices);
  // For the syntax of replies, not for `pattern`: bytes, [a-z] classes, (a|b), ?, {n} and {n,m}.
  StateId pattern(std::string_view source, StateId next);

  // Sets `start`, `widest` and each state's `nesting`. Throws InputError if no reply is possible, or a place
  // has more than kMaxChoices ways to go on.
  void finish(StateId first);
};

// kSymbolCount if the text is no marker.
Symbol marker_symbol(std::string_view text);
std::string_view marker_text(Symbol symbol);

// Gives `from` an edge for each marker that `text` starts with. `after` has the state after each byte of it.
void add_marker_edges(Rules& rules, StateId from, std::string_view text, std::span<const StateId> after);

}  // namespace shoal::grammar
