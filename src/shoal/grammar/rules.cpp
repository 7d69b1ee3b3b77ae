#include "shoal/grammar/rules.h"

#include <algorithm>
#include <deque>
#include <set>

#include "shoal/base/error.h"
#include "shoal/grammar/budget.h"
#include "shoal/text/reply_format.h"

namespace shoal::grammar {
namespace {

constexpr size_t kMaxLinkedStates = 8 * kMaxChoices;
constexpr size_t kMaxArrows = 2 * kMaxStates;

[[noreturn]] void fail_too_large() {
  fail_input("the schema is too large to enforce; shorten its names and values");
}

[[noreturn]] void fail_too_wide() {
  fail_input("the schema has more than {} alternatives or optional properties in one place", kMaxChoices);
}

Symbol symbol_of(char byte) { return static_cast<unsigned char>(byte); }

// The length of the byte, class or group that starts the pattern.
size_t atom_size(std::string_view source) {
  if (source.front() == '[') return source.find(']') + 1;
  if (source.front() != '(') return 1;
  size_t size = 1;
  while (source[size] != ')') size += atom_size(source.substr(size));
  return size + 1;
}

StateId add_atom(Rules& rules, std::string_view atom, StateId next) {
  if (atom.size() == 1) return rules.literal(atom, next);
  const std::string_view inside = atom.substr(1, atom.size() - 2);
  if (atom.front() == '(') return rules.pattern(inside, next);
  const StateId state = rules.add_state();
  for (size_t i = 0; i < inside.size(); ++i) {
    const char first = inside[i];
    if (i + 2 < inside.size() && inside[i + 1] == '-') i += 2;
    rules.add_edge(state, symbol_of(first), symbol_of(inside[i]), next);
  }
  return state;
}

StateId add_sequence(Rules& rules, std::string_view source, StateId next) {
  if (source.empty()) return next;
  const std::string_view atom = source.substr(0, atom_size(source));
  source.remove_prefix(atom.size());
  int fewest = 1;
  int most = 1;
  if (source.starts_with('?')) {
    fewest = 0;
    source.remove_prefix(1);
  } else if (source.starts_with('{')) {
    const std::string counts(source.substr(1, source.find('}') - 1));
    fewest = std::stoi(counts);
    most = std::stoi(counts.substr(counts.find(',') + 1));
    source.remove_prefix(counts.size() + 2);
  }
  const StateId rest = add_sequence(rules, source, next);
  StateId state = rest;
  for (int count = most; count > 0; --count) {
    state = add_atom(rules, atom, state);
    if (count > fewest) state = rules.either(state, rest);
  }
  return state;
}

uint8_t least_nesting(const std::vector<State>& states, const State& state) {
  uint8_t least = state.nesting;
  for (const Edge& edge : state.edges) least = std::min(least, states[edge.target].nesting);
  for (const Link& link : state.links) {
    const uint8_t inside = link.callee == kNoState ? 0 : states[link.callee].nesting + 1;
    least = std::min(least, std::max(inside, states[link.target].nesting));
  }
  return least;
}

void find_nesting(std::vector<State>& states, Budget& budget) {
  std::vector<std::pair<StateId, StateId>> uses;  // a state, and one that leads to it
  for (StateId id = 0; id < states.size(); ++id) {
    for (const Edge& edge : states[id].edges) uses.emplace_back(edge.target, id);
    for (const Link& link : states[id].links) {
      uses.emplace_back(link.target, id);
      if (link.callee != kNoState) uses.emplace_back(link.callee, id);
    }
  }
  std::ranges::sort(uses);
  uses.erase(std::ranges::unique(uses).begin(), uses.end());
  states[kReturn].nesting = 0;
  for (std::deque<StateId> lowered = {kReturn}; !lowered.empty(); lowered.pop_front()) {
    for (const auto& [used, user] :
         std::ranges::equal_range(uses, lowered.front(), {}, &std::pair<StateId, StateId>::first)) {
      budget.spend(states[user].edges.size() + states[user].links.size());
      const uint8_t nesting = least_nesting(states, states[user]);
      if (nesting < states[user].nesting) lowered.push_back(user);
      states[user].nesting = nesting;
    }
  }
}

size_t find_widest(const std::vector<State>& states, Budget& budget) {
  std::vector<StateId> seen_from(states.size(), kNoState);
  std::vector<StateId> reached;
  size_t widest = 0;
  for (StateId origin = 0; origin < states.size(); ++origin) {
    size_t choices = 0;
    reached.assign(1, origin);
    for (size_t i = 0; i < reached.size(); ++i) {
      const State& state = states[reached[i]];
      choices += state.edges.empty() ? 0 : 1;
      if (choices > kMaxChoices || reached.size() > kMaxLinkedStates) fail_too_wide();
      budget.spend(1 + state.links.size());
      for (const Link& link : state.links) {
        const StateId next = link.callee == kNoState ? link.target : link.callee;
        if (std::exchange(seen_from[next], origin) != origin) reached.push_back(next);
      }
    }
    widest = std::max(widest, reached.size());
  }
  return widest;
}

const std::vector<std::string_view>& all_markers() {
  static const std::vector<std::string_view> kMarkers = [] {
    std::set<std::string_view> found;
    const auto add = [&](const auto& format) {
      for (const std::string_view marker : markers_in(format)) found.insert(marker);
    };
    for (const CallFormat& format : call_formats()) add(format);
    for (const ThoughtFormat* format : thought_formats()) add(*format);
    if (kFirstMarker + found.size() > kSymbolCount)
      fail("{} markers are more than there are symbols", found.size());
    return std::vector(found.begin(), found.end());
  }();
  return kMarkers;
}

}  // namespace

Symbol marker_symbol(std::string_view text) {
  const std::vector<std::string_view>& markers = all_markers();
  const auto found = std::ranges::find(markers, text);
  return static_cast<Symbol>(found == markers.end() ? kSymbolCount
                                                    : kFirstMarker + (found - markers.begin()));
}

std::string_view marker_text(Symbol symbol) { return all_markers()[symbol - kFirstMarker]; }

void add_marker_edges(Rules& rules, StateId from, std::string_view text, std::span<const StateId> after) {
  Symbol symbol = kFirstMarker;
  for (const std::string_view marker : all_markers()) {
    if (text.starts_with(marker)) rules.add_edge(from, symbol, symbol, after[marker.size() - 1]);
    ++symbol;
  }
}

size_t Rules::bytes() const {
  size_t bytes = heap_bytes(states) + contradiction.capacity() + kAllocationBytes;
  for (const State& state : states) bytes += heap_bytes(state.edges) + heap_bytes(state.links);
  return bytes;
}

StateId Rules::add_state() {
  if (states.size() == kMaxStates) fail_too_large();
  states.emplace_back();
  return static_cast<StateId>(states.size() - 1);
}

void Rules::add_edge(StateId from, Symbol first, Symbol last, StateId target) {
  std::vector<Edge>& edges = states[from].edges;
  if (!edges.empty() && edges.back().target == target && edges.back().last + 1 == first) {
    edges.back().last = last;
  } else {
    if (++arrow_count > kMaxArrows) fail_too_large();
    edges.push_back({.first = first, .last = last, .target = target});
  }
}

void Rules::add_link(StateId from, Link link) {
  if (++arrow_count > kMaxArrows) fail_too_large();
  if (states[from].links.size() == kMaxLinkedStates) fail_too_wide();
  states[from].links.push_back(link);
}

StateId Rules::link(Link link) {
  const StateId state = add_state();
  add_link(state, link);
  return state;
}

StateId Rules::after(Role role, StateId next) {
  const StateId state = link({next});
  states[state].role = role;
  return state;
}

StateId Rules::either(StateId one, StateId other) {
  const StateId state = link({one});
  add_link(state, {other});
  return state;
}

StateId Rules::literal(std::string_view text, StateId next) {
  for (size_t i = text.size(); i-- > 0;) {
    const StateId state = add_state();
    add_edge(state, symbol_of(text[i]), symbol_of(text[i]), next);
    next = state;
  }
  return next;
}

StateId Rules::marker(std::string_view text, StateId next) {
  std::vector<StateId> before(text.size() + 1, next);
  for (size_t i = text.size(); i-- > 0;) {
    before[i] = literal(text.substr(i, 1), before[i + 1]);
    add_marker_edges(*this, before[i], text.substr(i), std::span(before).subspan(i + 1));
  }
  return before[0];
}

StateId Rules::loose(std::string_view text, StateId next) {
  const size_t blank = text.starts_with(' ') ? 0 : text.ends_with(' ') ? text.size() - 1 : text.find('\n');
  if (blank == std::string::npos) return marker(text, next);
  const StateId rest = loose(text.substr(blank + 1), next);
  return loose(text.substr(0, blank), either(rest, literal(text.substr(blank, 1), rest)));
}

StateId Rules::one_of(std::span<const std::pair<std::string, StateId>> choices) {
  const StateId root = add_state();
  for (const auto& [text, next] : choices) {
    StateId state = root;
    for (const char byte : text) {
      const auto edge = std::ranges::find(states[state].edges, symbol_of(byte), &Edge::first);
      const bool is_new = edge == states[state].edges.end();
      const StateId child = is_new ? add_state() : edge->target;
      if (is_new) add_edge(state, symbol_of(byte), symbol_of(byte), child);
      state = child;
    }
    if (std::ranges::count(states[state].links, next, &Link::target) == 0) add_link(state, {next});
  }
  return root;
}

StateId Rules::pattern(std::string_view source, StateId next) {
  size_t bar = 0;
  while (bar < source.size() && source[bar] != '|') bar += atom_size(source.substr(bar));
  const StateId first = add_sequence(*this, source.substr(0, bar), next);
  return bar == source.size() ? first : either(first, pattern(source.substr(bar + 1), next));
}

void Rules::finish(StateId first) {
  start = first;
  Budget budget(50'000'000, "the schema has too many combinations of alternatives");
  widest = find_widest(states, budget);
  find_nesting(states, budget);
  if (states[start].nesting > kMaxNesting) {
    fail_input("no JSON value satisfies the schema within {} levels; {}", kMaxNesting,
               contradiction.empty()
                   ? "look for limits that contradict each other, or need a number of over 64 bits"
                   : contradiction);
  }
}

}  // namespace shoal::grammar
