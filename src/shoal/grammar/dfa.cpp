// The subset construction, in which a lookahead becomes a condition that travels with its thread.
#include "shoal/grammar/dfa.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "shoal/grammar/regex.h"
#include "shoal/text/bpe/unicode.h"

namespace shoal::grammar {
namespace {

constexpr const char* kTooInvolved = "`pattern` needs too many states; use smaller counts, or `maxLength`";

// Gives equal values one number.
template <class Value>
class Numbering {
 public:
  uint32_t of(const Value& value) {
    const auto [found, is_new] = numbers_.try_emplace(value, size());
    if (is_new) values_.push_back(&found->first);
    return found->second;
  }
  const Value& operator[](uint32_t number) const { return *values_[number]; }
  uint32_t size() const { return static_cast<uint32_t>(values_.size()); }

 private:
  std::map<Value, uint32_t> numbers_;
  std::vector<const Value*> values_;
};

bool is_anchored(const Regex& regex) {
  if (regex.kind == Regex::Kind::kChoice) return std::ranges::all_of(regex.parts, is_anchored);
  if (regex.kind == Regex::Kind::kSequence) return !regex.parts.empty() && is_anchored(regex.parts.front());
  return regex.kind == Regex::Kind::kBehind &&
         regex.characters.possible == CharacterSet{{kTextStart, kTextStart}};
}

// Thompson's, built from the end. `is_sure` says which side of each doubt to take: what must match has to
// match for sure, and what must not has to be impossible.
class Nfa {
 public:
  enum class Step : uint8_t { kMatch, kRead, kBehind, kSplit, kAhead, kNotAhead };
  struct Node {
    Step step;
    uint32_t next = 0;
    uint32_t other = 0;  // a set, a second way on, or what is looked for
  };
  static constexpr uint32_t kMatched = 0;  // takes any rest of the text

  Nfa(const TextTerms& terms, Budget& budget) : budget_(&budget) {
    for (const std::string& source : terms.matched) start = add({Step::kAhead, start, search(source, true)});
    for (const std::string& source : terms.unmatched)
      start = add({Step::kNotAhead, start, search(source, false)});
    for (const std::string& text : terms.other_than) start = add({Step::kNotAhead, start, whole(text)});
  }

  std::vector<Node> nodes{{Step::kMatch}};
  Numbering<CharacterSet> sets;
  uint32_t start = kMatched;

 private:
  uint32_t add(Node node) {
    constexpr size_t kMaxNodes = 60'000;
    if (nodes.size() == kMaxNodes) fail_input("{}", kTooInvolved);
    nodes.push_back(node);
    return static_cast<uint32_t>(nodes.size() - 1);
  }

  uint32_t read(const CharacterSet& set, uint32_t next) { return add({Step::kRead, next, sets.of(set)}); }
  uint32_t end(uint32_t next) { return add({Step::kNotAhead, next, read(CharacterSet::all(), kMatched)}); }

  uint32_t search(const std::string& source, bool is_sure) {
    constexpr size_t kStepsForAByte = 20;
    budget_->spend(kStepsForAByte * source.size());
    const Regex regex = parse_regex(source);
    const uint32_t here = build(regex, kMatched, is_sure);
    if (is_anchored(regex)) return here;
    const uint32_t anywhere = add({Step::kSplit, here});
    const uint32_t later = read(CharacterSet::all(), anywhere);
    nodes[anywhere].other = later;
    return anywhere;
  }

  uint32_t whole(std::string_view text) {
    uint32_t next = end(kMatched);
    while (!text.empty()) {
      const bpe::Character last = bpe::last_character(text);
      next = read({{last.code, last.code}}, next);
      text.remove_suffix(last.size);
    }
    return next;
  }

  uint32_t build(const Regex& regex, uint32_t next, bool is_sure) {
    const CharacterSet& set = is_sure ? regex.characters.sure : regex.characters.possible;
    budget_->spend(1 + set.ranges().size());
    switch (regex.kind) {
      case Regex::Kind::kCharacter:
        return read(set, next);
      case Regex::Kind::kBehind:
        return add({Step::kBehind, next, sets.of(set)});
      case Regex::Kind::kAhead:
        return add({Step::kAhead, next, build(regex.parts[0], kMatched, is_sure)});
      case Regex::Kind::kNotAhead:
        return add({Step::kNotAhead, next, build(regex.parts[0], kMatched, !is_sure)});
      case Regex::Kind::kEnd:
        if (is_sure) return end(next);
        // Python's $ also matches before a last line break.
        return add({Step::kSplit, end(next), add({Step::kAhead, next, whole("\n")})});
      case Regex::Kind::kRepeat:
        return repeat(regex, next, is_sure);
      case Regex::Kind::kSequence:
        for (const Regex& part : regex.parts | std::views::reverse) next = build(part, next, is_sure);
        return next;
      case Regex::Kind::kChoice:
        break;
    }
    uint32_t any = build(regex.parts[0], next, is_sure);
    for (const Regex& part : regex.parts | std::views::drop(1))
      any = add({Step::kSplit, any, build(part, next, is_sure)});
    return any;
  }

  uint32_t repeat(const Regex& regex, uint32_t next, bool is_sure) {
    uint32_t rest = next;
    if (regex.most == UINT32_MAX) {
      rest = add({Step::kSplit, next});
      const uint32_t again = build(regex.parts[0], rest, is_sure);
      nodes[rest].other = again;
    } else {
      for (uint32_t i = regex.fewest; i < regex.most; ++i)
        rest = add({Step::kSplit, next, build(regex.parts[0], rest, is_sure)});
    }
    for (uint32_t i = 0; i < regex.fewest; ++i) rest = build(regex.parts[0], rest, is_sure);
    return rest;
  }

  Budget* budget_;
};

// The coarsest classes of characters that no set of the automaton splits.
std::vector<CharacterSet> find_classes(const Nfa& nfa, Budget& budget) {
  std::set<int32_t> borders = {0};
  for (uint32_t i = 0; i < nfa.sets.size(); ++i) {
    for (const auto& [first, last] : nfa.sets[i].ranges()) borders.insert({first, last + 1});
  }
  borders.erase(borders.lower_bound(kTextStart), borders.end());
  budget.spend(borders.size() * nfa.sets.size());
  std::map<std::vector<bool>, std::vector<CharacterSet::Range>> groups;
  for (auto border = borders.begin(); border != borders.end();) {
    const int32_t first = *border++;
    std::vector<bool> members(nfa.sets.size());
    for (uint32_t i = 0; i < nfa.sets.size(); ++i) members[i] = nfa.sets[i].contains(first);
    groups[members].emplace_back(first, border == borders.end() ? kLastCode : *border - 1);
  }
  std::vector<CharacterSet> classes;
  classes.reserve(groups.size());
  for (auto& [members, ranges] : groups) classes.emplace_back(std::move(ranges));
  return classes;
}

class Determinizer {
 public:
  Determinizer(const TextTerms& terms, Budget& budget)
      : nfa_(terms, budget), classes_(find_classes(nfa_, budget)), budget_(&budget) {
    conditions_.of({});
    subset_of({});
    subset_of({{Nfa::kMatched, 0}});
  }

  Dfa run() {
    Dfa dfa;
    Numbering<uint32_t> states;
    Numbering<std::vector<uint32_t>> sets;
    states.of(close({{nfa_.start, 0}}, kTextStart));
    for (uint32_t state = 0; state < states.size(); ++state) {
      std::map<uint32_t, std::vector<uint32_t>> classes_to;
      for (uint32_t i = 0; i < classes_.size(); ++i) {
        if (const uint32_t target = step(states[state], i); target != kNothing)
          classes_to[target].push_back(i);
      }
      hold(kEntryBytes + (classes_to.size() * sizeof(Dfa::Edge)));
      dfa.states.push_back({.is_final = is_final_[states[state]]});
      for (const auto& [target, classes] : classes_to) {
        dfa.states.back().edges.push_back({sets.of(classes), states.of(target)});
        if (dfa.sets.size() < sets.size()) dfa.sets.push_back(united(classes));
      }
    }
    return dfa;
  }

 private:
  // A node, and the conditions that the rest of the text must keep besides.
  using Thread = std::pair<uint32_t, uint32_t>;
  // A subset, and whether it must take the rest of the text or must not.
  using Condition = std::pair<uint32_t, bool>;
  static constexpr uint32_t kNothing = 0;
  static constexpr uint32_t kAnything = 1;
  static constexpr uint32_t kUnknown = UINT32_MAX;
  static constexpr size_t kEntryBytes = 128;

  void hold(size_t bytes) {
    memory_.spend(bytes);
    budget_->spend(bytes / 8);
  }

  CharacterSet united(const std::vector<uint32_t>& classes) {
    std::vector<CharacterSet::Range> ranges;
    for (const uint32_t i : classes) std::ranges::copy(classes_[i].ranges(), std::back_inserter(ranges));
    hold(kEntryBytes + (2 * ranges.size() * sizeof(CharacterSet::Range)));
    return CharacterSet(std::move(ranges));
  }

  uint32_t subset_of(std::vector<Thread> threads) {
    std::ranges::sort(threads);
    threads.erase(std::ranges::unique(threads).begin(), threads.end());
    if (!threads.empty() && threads.front() == Thread{Nfa::kMatched, 0}) threads.resize(1);
    const uint32_t subset = subsets_.of(threads);
    if (subset < is_final_.size()) return subset;
    hold(kEntryBytes + (threads.size() * sizeof(Thread)) + (classes_.size() * sizeof(uint32_t)));
    const auto holds = [&](const Condition& condition) {
      return is_final_[condition.first] == condition.second;
    };
    is_final_.push_back(std::ranges::any_of(threads, [&](const Thread& thread) {
      return thread.first == Nfa::kMatched && std::ranges::all_of(conditions_[thread.second], holds);
    }));
    steps_.emplace_back(classes_.size(), kUnknown);
    return subset;
  }

  // kUnknown if one of them has failed.
  uint32_t conditions_of(std::vector<Condition> all) {
    budget_->spend(1 + all.size());
    const auto failed = [](const Condition& one) { return one.first == (one.second ? kNothing : kAnything); };
    if (std::ranges::any_of(all, failed)) return kUnknown;
    std::erase_if(all, [](const Condition& one) { return one.first <= kAnything; });
    std::ranges::sort(all);
    all.erase(std::ranges::unique(all).begin(), all.end());
    const uint32_t known = conditions_.size();
    const uint32_t number = conditions_.of(all);
    if (number == known) hold(kEntryBytes + (all.size() * sizeof(Condition)));
    return number;
  }

  // Follows all that reads nothing, after the character `last`.
  uint32_t close(std::vector<Thread> pending, int32_t last) {
    std::vector<Thread> waiting;
    std::set<Thread> splits;
    budget_->spend(4);
    while (!pending.empty()) {
      const auto [id, conditions] = pending.back();
      pending.pop_back();
      if (conditions == kUnknown) continue;
      budget_->spend(2);
      const Nfa::Node& node = nfa_.nodes[id];
      if (node.step == Nfa::Step::kMatch || node.step == Nfa::Step::kRead) {
        waiting.emplace_back(id, conditions);
      } else if (node.step == Nfa::Step::kBehind) {
        if (nfa_.sets[node.other].contains(last)) pending.emplace_back(node.next, conditions);
      } else if (node.step != Nfa::Step::kSplit) {
        std::vector<Condition> more = conditions_[conditions];
        more.emplace_back(close({{node.other, 0}}, last), node.step == Nfa::Step::kAhead);
        pending.emplace_back(node.next, conditions_of(std::move(more)));
      } else if (splits.emplace(id, conditions).second) {
        if (splits.size() > nfa_.nodes.size() + 10'000) fail_input("{}", kTooInvolved);
        pending.insert(pending.end(), {{node.next, conditions}, {node.other, conditions}});
      }
    }
    return subset_of(std::move(waiting));
  }

  uint32_t step(uint32_t subset, uint32_t class_number) {
    if (steps_[subset][class_number] != kUnknown) return steps_[subset][class_number];
    const int32_t code = classes_[class_number].ranges().front().first;
    budget_->spend(subsets_[subset].size());
    std::vector<Thread> moved;
    for (const auto& [id, conditions] : subsets_[subset]) {
      const Nfa::Node& node = nfa_.nodes[id];
      if (id != Nfa::kMatched && !nfa_.sets[node.other].contains(code)) continue;
      std::vector<Condition> after = conditions_[conditions];
      for (Condition& condition : after) condition.first = step(condition.first, class_number);
      const uint32_t kept = conditions_of(std::move(after));
      if (kept != kUnknown) moved.emplace_back(node.next, kept);
    }
    const uint32_t result = moved.empty() ? kNothing : close(std::move(moved), code);
    return steps_[subset][class_number] = result;
  }

  Nfa nfa_;
  std::vector<CharacterSet> classes_;
  Budget* budget_;
  Budget memory_{6 << 20, kTooInvolved};
  Numbering<std::vector<Condition>> conditions_;
  Numbering<std::vector<Thread>> subsets_;
  std::vector<bool> is_final_;
  std::vector<std::vector<uint32_t>> steps_;  // by subset and class
};

}  // namespace

bool Dfa::takes(std::string_view text) const {
  const State* state = states.data();
  while (!text.empty()) {
    const bpe::Character character = bpe::first_character(text);
    const auto edge = std::ranges::find_if(
        state->edges, [&](const Edge& one) { return sets[one.set].contains(character.code); });
    if (edge == state->edges.end()) return false;
    state = &states[edge->target];
    text.remove_prefix(character.size);
  }
  return state->is_final;
}

const Dfa& Dfas::of(const TextTerms& terms) {
  for (const auto* texts : {&terms.matched, &terms.unmatched, &terms.other_than}) {
    for (const std::string& text : *texts) budget_.spend(4 + (text.size() / 16));
  }
  const auto found = known_.find(terms);
  if (found != known_.end()) return found->second;
  return known_.emplace(terms, Determinizer(terms, budget_).run()).first->second;
}

}  // namespace shoal::grammar
