#include "shoal/grammar/strings.h"

#include <algorithm>
#include <map>

namespace shoal::grammar {
namespace {

// No overlong forms, no surrogates, nothing past U+10FFFF.
constexpr std::string_view kWideCharacter =
    "([\xC2-\xDF]|\xE0[\xA0-\xBF]|\xED[\x80-\x9F]|"
    "([\xE1-\xEC\xEE\xEF]|\xF0[\x90-\xBF]|[\xF1-\xF3][\x80-\xBF]|\xF4[\x80-\x8F])[\x80-\xBF])[\x80-\xBF]";
// Surrogates come only in pairs.
constexpr std::string_view kEscape =
    R"(\(["\/bfnrt]|u([0-9a-cefA-CEF][0-9a-fA-F]|[dD]([0-7]|[89abAB][0-9a-fA-F]{2}\u[dD][c-fC-F]))[0-9a-fA-F]{2}))";
constexpr std::string_view kShortEscape = R"(\["\bfnrt])";
constexpr Symbol kLastAscii = 0x7F;

bool needs_no_escape(Symbol byte) { return byte >= ' ' && byte <= kLastAscii && byte != '"' && byte != '\\'; }

// Gives `state` the edges of all that `source` links to, so that a reader is in one place, not many.
void copy_edges(Rules& rules, StateId source, StateId state) {
  for (const Edge& edge : rules.states[source].edges)
    rules.add_edge(state, edge.first, edge.last, edge.target);
  for (const Link& link : rules.states[source].links) copy_edges(rules, link.target, state);
}

// What follows the opening quote.
StateId add_string_body(Rules& rules, CountRange length, std::string_view escape) {
  const StateId body = rules.add_state();
  if (length.fewest > length.most) return body;
  const StateId character = rules.add_state();
  for (Symbol byte = 0; byte <= kLastAscii; ++byte) {
    if (needs_no_escape(byte)) rules.add_edge(character, byte, byte, body);
  }
  copy_edges(rules, rules.pattern(escape, body), character);
  copy_edges(rules, rules.pattern(kWideCharacter, body), character);
  rules.states[character].text_limit = length.most;
  rules.add_link(body, length.one_more(character));
  rules.add_link(body, length.enough(rules.literal("\"", kReturn)));
  return body;
}

// Gives `state` the edges of `source`, less those for one symbol.
void copy_edges_but(Rules& rules, StateId source, StateId state, Symbol left_out) {
  for (const auto [first, last, target] : rules.states[source].edges) {
    if (first < left_out) rules.add_edge(state, first, std::min<Symbol>(last, left_out - 1), target);
    if (last > left_out) rules.add_edge(state, std::max<Symbol>(first, left_out + 1), last, target);
  }
}

StateId after_symbol(const Rules& rules, StateId state, Symbol symbol) {
  const auto reads = [&](const Edge& edge) { return edge.first <= symbol && symbol <= edge.last; };
  return std::ranges::find_if(rules.states[state].edges, reads)->target;
}

StateId add_other_character(Rules& rules, const OtherText& kind, std::string_view barred, StateId next) {
  const StateId character = rules.add_state();
  for (Symbol byte = kind.has_escapes ? ' ' : 0; byte <= kLastAscii; ++byte) {
    const auto letter = static_cast<char>(byte);
    if (letter != kind.closer && barred.find(letter) == std::string::npos &&
        (!kind.has_escapes || letter != '\\'))
      rules.add_edge(character, byte, byte, next);
  }
  if (kind.has_escapes) copy_edges(rules, rules.pattern(R"(\['"\nrt])", next), character);
  copy_edges(rules, rules.pattern(kWideCharacter, next), character);
  return character;
}

}  // namespace

StateId add_string(Rules& rules, CountRange length, bool has_one_spelling) {
  return rules.literal("\"", add_string_body(rules, length, has_one_spelling ? kShortEscape : kEscape));
}

// A string follows the names' ASCII starts, and is free once it departs from all of them by a character that
// is written as itself.
StateId add_string_other_than(Rules& rules, const std::vector<std::string>& names) {
  struct Prefix {
    std::map<Symbol, StateId> next;
    bool is_name = false;
    bool goes_on_wide = false;
  };
  const StateId root = rules.add_state();
  std::map<StateId, Prefix> prefixes = {{root, {}}};
  for (const std::string& name : names) {
    StateId state = root;
    size_t size = 0;
    for (; size < name.size() && needs_no_escape(static_cast<unsigned char>(name[size])); ++size) {
      const auto [child, is_new] = prefixes[state].next.try_emplace(static_cast<unsigned char>(name[size]));
      if (is_new) child->second = rules.add_state();
      state = child->second;
    }
    (size == name.size() ? prefixes[state].is_name : prefixes[state].goes_on_wide) = true;
  }
  const StateId free = add_string_body(rules, {}, kEscape);
  const StateId wide = rules.pattern(kWideCharacter, free);
  for (const auto& [state, prefix] : prefixes) {
    for (Symbol byte = 0; byte <= kLastAscii; ++byte) {
      const auto child = prefix.next.find(byte);
      if (needs_no_escape(byte))
        rules.add_edge(state, byte, byte, child == prefix.next.end() ? free : child->second);
    }
    if (!prefix.is_name) rules.add_edge(state, '"', '"', kReturn);
    if (!prefix.goes_on_wide) rules.add_link(state, {wide});
  }
  return rules.literal("\"", root);
}

StateId add_other_text(Rules& rules, CountRange length, const OtherText& kind, StateId next) {
  const StateId start = rules.add_state();
  if (length.fewest > length.most) return start;
  const StateId body = rules.add_state();
  const StateId character = add_other_character(rules, kind, "", body);
  if (kind.closer == '<' || kind.closer == '"') rules.states[character].text_limit = length.most;
  rules.add_link(body, length.one_more(character));
  rules.add_link(body, length.enough(next));
  if (kind.not_starting.empty()) return body;
  rules.add_link(start, length.one_more(add_other_character(rules, kind, kind.not_starting, body)));
  rules.add_link(start, length.enough(next));
  return start;
}

StateId add_text_until(Rules& rules, std::string_view marker, StateId next, bool may_return) {
  std::vector<StateId> matched(marker.size());
  std::ranges::generate(matched, [&] { return rules.add_state(); });
  matched.push_back(next);
  const StateId anything = rules.add_state();
  for (Symbol byte = 0; byte <= kLastAscii; ++byte)
    rules.add_edge(anything, byte, byte, matched[byte == marker.front() ? 1 : 0]);
  copy_edges(rules, rules.pattern(kWideCharacter, matched[0]), anything);
  // Where a reader that is not following the marker would be, which may be inside a character.
  StateId astray = anything;
  for (size_t size = 0; size < marker.size(); ++size) {
    const Symbol byte = static_cast<unsigned char>(marker[size]);
    copy_edges_but(rules, astray, matched[size], byte);
    rules.add_edge(matched[size], byte, byte, matched[size + 1]);
    if (astray == anything) {
      add_marker_edges(rules, matched[size], marker, std::span(matched).subspan(1));
      if (size > 0)
        add_marker_edges(rules, matched[size], marker.substr(size), std::span(matched).subspan(size + 1));
      if (may_return) rules.add_link(matched[size], {kReturn});
    }
    const StateId target = after_symbol(rules, astray, byte);
    astray = target == matched[0] || byte <= kLastAscii ? anything : target;
  }
  rules.states[matched[0]].text_limit = kUnlimited;
  return matched[0];
}

StateId add_text_not_starting(Rules& rules, StateId text, std::string_view characters) {
  const StateId state = rules.add_state();
  for (const Edge& edge : rules.states[text].edges) {
    for (Symbol symbol = edge.first; symbol <= edge.last; ++symbol) {
      if (symbol > kLastAscii || characters.find(static_cast<char>(symbol)) == std::string_view::npos)
        rules.add_edge(state, symbol, symbol, edge.target);
    }
  }
  return state;
}

}  // namespace shoal::grammar
