// Finds the tokens that a grammar allows, by walking the tries and the automaton together.
#include <algorithm>

#include "shoal/base/error.h"
#include "shoal/grammar/automaton.h"
#include "shoal/grammar/grammar.h"
#include "shoal/grammar/token_trie.h"

namespace shoal {
namespace grammar {
namespace {

class GrammarConstraint final : public TokenConstraint {
 public:
  GrammarConstraint(std::shared_ptr<const Rules> rules, std::shared_ptr<const TokenTrie> trie)
      : rules_(std::move(rules)),
        trie_(std::move(trie)),
        automaton_(*rules_),
        position_(automaton_.start()),
        path_(trie_->longest() + 1) {}

  void allow(std::span<uint32_t> mask) override { allow_at(position_, mask); }

  bool allow_after(std::span<const int32_t> guessed, std::span<uint32_t> mask) override {
    Automaton::Position position = position_;
    for (const int32_t token : guessed) {
      position = after(position, token);
      if (position == Automaton::kRefused) return false;
    }
    allow_at(position, mask);
    return true;
  }

  void accept(int32_t token) override {
    const Automaton::Position position = after(position_, token);
    if (position == Automaton::kRefused) fail("token {} was chosen, which the grammar does not allow", token);
    position_ = automaton_.tidy(position);
  }

 private:
  Automaton::Position after(Automaton::Position position, int32_t token) {
    const std::vector<Symbol> symbols = trie_->spelling(token);
    for (const Symbol symbol : symbols) position = automaton_.next(position, symbol);
    return symbols.empty() ? Automaton::kRefused : position;
  }

  void allow_at(Automaton::Position position, std::span<uint32_t> mask) {
    path_[0] = position;
    if (automaton_.takes_plain_text(position, kPlainTokenLength)) {
      const std::span<const uint32_t> plain = trie_->plain_mask();
      std::ranges::copy(plain.first(std::min(plain.size(), mask.size())), mask.begin());
    } else {
      walk(trie_->plain(), mask);
    }
    walk(trie_->others(), mask);
    if (!automaton_.is_complete(position)) return;
    for (const TokenId token : trie_->stop_tokens()) allow_token(mask, token);
  }

  // From the start of the path.
  void walk(std::span<const TrieNode> nodes, std::span<uint32_t> mask) {
    for (size_t i = 0; i < nodes.size();) {
      const TrieNode& node = nodes[i];
      const Automaton::Position position = automaton_.next(path_[node.depth], node.symbol);
      if (position == Automaton::kRefused) {
        i = node.skip;
        continue;
      }
      path_[node.depth + 1] = position;
      allow_token(mask, node.token);
      ++i;
    }
  }

  std::shared_ptr<const Rules> rules_;
  std::shared_ptr<const TokenTrie> trie_;
  Automaton automaton_;
  Automaton::Position position_;
  std::vector<Automaton::Position> path_;  // before each symbol of the token in hand
};

}  // namespace
}  // namespace grammar

GrammarVocabulary::GrammarVocabulary(const Tokenizer& tokenizer, std::span<const int32_t> stop_tokens)
    : trie_(std::make_shared<const grammar::TokenTrie>(tokenizer, stop_tokens)) {}

std::shared_ptr<TokenConstraint> GrammarVocabulary::constrain(const Grammar& grammar) const {
  return std::make_shared<grammar::GrammarConstraint>(grammar.rules_, trie_);
}

}  // namespace shoal
