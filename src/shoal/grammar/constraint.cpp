#include "shoal/base/error.h"
#include "shoal/grammar/grammar.h"
#include "shoal/grammar/matcher.h"

namespace shoal {
namespace grammar {
namespace {

class GrammarConstraint final : public TokenConstraint {
 public:
  GrammarConstraint(std::shared_ptr<Matcher> matcher, std::shared_ptr<const TokenTrie> trie)
      : matcher_(std::move(matcher)), trie_(std::move(trie)) {}

  void allow(std::span<uint32_t> mask) override { matcher_->allow(progress_, trie_, mask); }

  bool allow_after(std::span<const int32_t> guessed, std::span<uint32_t> mask) override {
    Progress progress = progress_;
    for (const int32_t token : guessed) {
      if (!advance(progress, token)) return false;
    }
    matcher_->allow(progress, trie_, mask);
    return true;
  }

  void accept(int32_t token) override {
    if (!advance(progress_, token)) fail("token {} was chosen, which the grammar does not allow", token);
  }

 private:
  bool advance(Progress& progress, int32_t token) {
    const std::vector<Symbol> symbols = trie_->spelling(token);
    return !symbols.empty() && matcher_->advance(progress, symbols);
  }

  std::shared_ptr<Matcher> matcher_;
  std::shared_ptr<const TokenTrie> trie_;
  Progress progress_;
};

}  // namespace
}  // namespace grammar

size_t Grammar::bytes(int64_t answers, int64_t vocabulary) const {
  constexpr size_t kAroundProgress =
      sizeof(grammar::GrammarConstraint) - sizeof(grammar::Progress) + (2 * grammar::kAllocationBytes);
  return matcher_->bytes(answers, (vocabulary + 31) / 32) + (answers * kAroundProgress);
}

GrammarVocabulary::GrammarVocabulary(const Tokenizer& tokenizer, std::span<const int32_t> stop_tokens)
    : trie_(std::make_shared<const grammar::TokenTrie>(tokenizer, stop_tokens)) {}

std::shared_ptr<TokenConstraint> GrammarVocabulary::constrain(const Grammar& grammar) const {
  return std::make_shared<grammar::GrammarConstraint>(grammar.matcher_, trie_);
}

}  // namespace shoal
