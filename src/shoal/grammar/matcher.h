// Finds the tokens that a grammar allows, by walking the tries and the automaton together.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "shoal/grammar/automaton.h"
#include "shoal/grammar/token_trie.h"
#include "shoal/grammar/unique_items.h"

namespace shoal::grammar {

// How far one reply has come.
struct Progress {
  Automaton::Snapshot position;  // empty at the start
  UniqueItems items;
};

// What all the replies under one grammar share. One thread at a time may use it, but any may call bytes().
class Matcher {
 public:
  // The rules must be finished. Throws InputError if they break a promise.
  explicit Matcher(Rules rules);
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;

  // The most that it holds together with that many Progress.
  size_t bytes(size_t replies, size_t mask_words) const;

  // Sets the bits of the tokens that may come next. The time is bounded: where the rules are too involved
  // for it, longer tokens are left out, and the same text must come in shorter ones.
  void allow(const Progress& progress, const std::shared_ptr<const TokenTrie>& trie,
             std::span<uint32_t> mask);

  // False, and no change, if the symbols may not come next.
  bool advance(Progress& progress, std::span<const Symbol> symbols);

 private:
  using Position = Automaton::Position;

  struct KnownMask {
    Position position;
    std::vector<uint32_t> words;
  };

  void clear();
  Position position_of(const Progress& progress);
  void find_tokens(Position position, const UniqueItems& items, std::span<uint32_t> mask);
  void allow_single_symbols(Position position, const UniqueItems& items, std::span<uint32_t> mask) const;

  Rules rules_;
  Automaton automaton_;
  size_t fixed_bytes_;
  std::shared_ptr<const TokenTrie> trie_;  // that the masks are for
  std::vector<KnownMask> masks_;           // the last used comes first
};

}  // namespace shoal::grammar
