#include "shoal/grammar/pattern_rules.h"

#include <algorithm>
#include <array>

#include "shoal/base/json.h"

namespace shoal::grammar {
namespace {

using Graph = std::vector<Dfa::State>;

// The automaton less what cannot be spelt, with one more state at the end, which is now the start.
Dfa as_spelt(Dfa dfa, const Spelling& spelling) {
  CharacterSet barred = CharacterSet{{0xD800, 0xDFFF}} | CharacterSet::of(spelling.barred);
  if (spelling.escapes == Escapes::kPython)
    barred = barred | (CharacterSet{{0, 0x1F}} - CharacterSet::of("\n\r\t"));
  for (CharacterSet& set : dfa.sets) set = set - barred;
  dfa.states.push_back(dfa.states.front());
  for (Dfa::Edge& edge : dfa.states.back().edges) {
    dfa.sets.push_back(dfa.sets[edge.set] - CharacterSet::of(spelling.not_starting));
    edge.set = static_cast<uint32_t>(dfa.sets.size() - 1);
  }
  for (Dfa::State& state : dfa.states)
    std::erase_if(state.edges, [&](const Dfa::Edge& edge) { return dfa.sets[edge.set].is_empty(); });
  return dfa;
}

// The fewest characters from each state to a final one, or kUnlimited.
std::vector<uint32_t> shortest_rests(const Graph& graph) {
  std::vector<std::vector<uint32_t>> sources(graph.size());
  std::vector<uint32_t> rests(graph.size(), kUnlimited);
  std::vector<uint32_t> reached;
  for (uint32_t state = 0; state < graph.size(); ++state) {
    for (const Dfa::Edge& edge : graph[state].edges) sources[edge.target].push_back(state);
    if (!graph[state].is_final) continue;
    rests[state] = 0;
    reached.push_back(state);
  }
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const uint32_t source : sources[reached[i]]) {
      if (rests[source] != kUnlimited) continue;
      rests[source] = rests[reached[i]] + 1;
      reached.push_back(source);
    }
  }
  return rests;
}

// For each state, the counts of characters with which it can still end within `length`, highest first.
// They may have gaps: (ab)* is never five long.
std::vector<std::vector<CountRange>> viable_counts(const Graph& graph, CountRange length, Budget& budget) {
  const std::vector<uint32_t> rests = shortest_rests(graph);
  std::vector<std::vector<CountRange>> counts(graph.size());
  std::vector<uint8_t> is_viable(graph.size());
  size_t size = graph.size();
  for (size_t state = 0; state < graph.size(); ++state) {
    size += graph[state].edges.size();
    if (rests[state] == kUnlimited || uint64_t{length.fewest} + rests[state] > length.most) continue;
    is_viable[state] = 1;
    counts[state].push_back(
        {length.fewest, length.most == kUnlimited ? kUnlimited : length.most - rests[state]});
  }
  for (uint32_t count = length.fewest; count-- > 0;) {
    budget.spend(size + 10);
    const std::vector<uint8_t> next = is_viable;
    for (size_t state = 0; state < graph.size(); ++state) {
      is_viable[state] = std::ranges::any_of(graph[state].edges,
                                             [&](const Dfa::Edge& edge) { return next[edge.target] != 0; })
                             ? 1
                             : 0;
      if (is_viable[state] == 0) continue;
      if (next[state] == 0) {
        budget.spend(100);
        counts[state].push_back({count, count});
      }
      counts[state].back().fewest = count;
    }
  }
  return counts;
}

}  // namespace

StateId PatternRules::text(const Dfa& dfa, CountRange length, const Spelling& spelling, StateId next) {
  for (const Dfa::State& state : dfa.states) budget_.spend(20 + (4 * state.edges.size()));
  for (const CharacterSet& set : dfa.sets) budget_.spend(50 + (10 * set.ranges().size()));
  const auto [sets, graph] = as_spelt(dfa, spelling);
  const auto counts = viable_counts(graph, length, budget_);
  if (counts.back().empty() || counts.back().back().fewest > 0) return kNoState;

  std::vector<StateId> states(graph.size(), kNoState);
  std::vector<size_t> pending;
  const auto state_of = [&](size_t state) {
    if (states[state] != kNoState) return states[state];
    pending.push_back(state);
    return states[state] = rules_->add_state();
  };
  const StateId start = state_of(graph.size() - 1);
  while (!pending.empty()) {
    const size_t state = pending.back();
    pending.pop_back();
    if (graph[state].is_final) rules_->add_link(states[state], length.enough(next));
    for (const Dfa::Edge& edge : graph[state].edges) {
      for (const auto [fewest, most] : counts[edge.target]) {
        Link link = length.one_more(state_of(edge.target));
        link.callee = character(sets[edge.set], spelling.escapes);
        link.at_least = std::max(fewest, 1U) - 1;
        link.below = most;
        rules_->add_link(states[state], link);
      }
    }
  }
  return start;
}

// Reads one character and returns.
StateId PatternRules::character(const CharacterSet& set, Escapes escapes) {
  budget_.spend(10 + set.ranges().size());
  const auto [found, is_new] = characters_.try_emplace({set, escapes});
  if (!is_new) return found->second;
  std::vector<std::pair<std::string, StateId>> escaped;
  std::vector<Symbol> plain;
  for (Symbol byte = 0; byte < 0x80; ++byte) {
    if (!set.contains(byte)) continue;
    const std::string letter(1, static_cast<char>(byte));
    const bool is_quote = byte == (escapes == Escapes::kPython ? '\'' : '"');
    if (escapes == Escapes::kNone || (byte >= ' ' && byte != '\\' && !is_quote)) {
      plain.push_back(byte);
    } else {
      const std::string quoted = quote_json(letter);
      escaped.emplace_back(is_quote ? "\\" + letter : quoted.substr(1, quoted.size() - 2), kReturn);
    }
  }
  const StateId state = found->second = rules_->one_of(escaped);
  for (const Symbol byte : plain) rules_->add_edge(state, byte, byte, kReturn);

  constexpr std::array kFirstOfSize = {0x80, 0x800, 0x10000, kLastCode + 1};
  constexpr std::array<uint8_t, 3> kPrefixes = {0xC0, 0xE0, 0xF0};
  for (const auto& [first, last] : set.ranges()) {
    for (int i = 0; i < 3; ++i) {
      const CharacterSet::Range codes = {std::max(first, kFirstOfSize[i]),
                                         std::min(last, kFirstOfSize[i + 1] - 1)};
      if (codes.first <= codes.second) add_bytes(state, kPrefixes[i], i + 1, codes);
    }
  }
  return state;
}

// Edges for a byte of UTF-8 that has the highest bits of `codes`, before `following` more.
void PatternRules::add_bytes(StateId from, uint8_t prefix, int following, CharacterSet::Range codes) {
  const int shift = 6 * following;
  for (int32_t bits = codes.first >> shift; bits <= codes.second >> shift; ++bits) {
    const CharacterSet::Range rest = {std::max(codes.first - (bits << shift), 0),
                                      std::min(codes.second - (bits << shift), (1 << shift) - 1)};
    const auto [found, is_new] = continuations_.try_emplace({following, rest}, kReturn);
    if (is_new && following > 0) {
      found->second = rules_->add_state();
      add_bytes(found->second, 0x80, following - 1, rest);
    }
    const auto byte = static_cast<Symbol>(prefix | bits);
    rules_->add_edge(from, byte, byte, found->second);
  }
}

}  // namespace shoal::grammar
