// Stands in for a model under a grammar, in tests, drivers and fuzzers.
#pragma once

#include <algorithm>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "shoal/base/error.h"
#include "shoal/grammar/grammar.h"
#include "shoal/infer/sampling.h"
#include "shoal/text/tokenizer.h"

namespace shoal::test {

inline Thinking thinking_for(const CallFormat& format, Reasoning reasoning = Reasoning::kNever) {
  for (const ThoughtFormat* thought : thought_formats()) {
    if (format.has_header() && thought->close == (format.name == "Muse" ? "<|eom|>" : "<|end|>"))
      return {reasoning, thought};
  }
  return {reasoning};
}

class Replier {
 public:
  Replier(const Tokenizer& tokens, TokenId stop)
      : tokenizer(tokens), vocabulary(tokens, {&stop, 1}), stop_(stop) {}

  std::vector<TokenId> allowed_by(TokenConstraint& constraint) const {
    std::vector<uint32_t> mask(mask_words(tokenizer.size()));
    constraint.allow(mask);
    std::vector<TokenId> tokens;
    const TokenId size = tokenizer.size();
    tokens.reserve(size);
    for (TokenId token = 0; token < size; ++token) {
      if ((mask[token / 32] >> (token % 32) & 1) != 0) tokens.push_back(token);
    }
    return tokens;
  }

  bool takes(const Grammar& grammar, std::vector<TokenId> tokens) const {
    const auto constraint = vocabulary.constrain(grammar);
    tokens.push_back(stop_);
    return std::ranges::all_of(tokens, [&](TokenId token) {
      if (!std::ranges::binary_search(allowed_by(*constraint), token)) return false;
      if (token != stop_) constraint->accept(token);
      return true;
    });
  }

  // Nothing if it has not ended after `most` tokens. Throws Error at a dead end.
  std::optional<std::string> random_reply(const Grammar& grammar, std::string text = "", int most = 20'000) {
    const auto constraint = vocabulary.constrain(grammar);
    for (const TokenId token : tokenizer.encode(text, false)) constraint->accept(token);
    for (int i = 0; i < most; ++i) {
      const std::vector<TokenId> tokens = allowed_by(*constraint);
      if (tokens.empty()) fail("nothing may follow {}", text);
      const TokenId token = tokens[random_() % tokens.size()];
      if (token == stop_) return text;
      constraint->accept(token);
      text += tokenizer.token_bytes(token);
    }
    return std::nullopt;
  }

  Tokenizer tokenizer;
  GrammarVocabulary vocabulary;

 private:
  TokenId stop_;
  std::mt19937 random_{1};
};

}  // namespace shoal::test
