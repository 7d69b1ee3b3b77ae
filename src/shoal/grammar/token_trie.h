// A tokenizer's tokens as tries, so that one refused byte rules out every token that starts that way.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "shoal/grammar/rules.h"
#include "shoal/text/tokenizer.h"

namespace shoal::grammar {

// Plain text is whole characters, none of them a control character, ", \ or <. Nearly all tokens are plain
// text of at most this many characters, and inside a string all of those are allowed at one stroke.
constexpr uint32_t kPlainTokenLength = 24;
// In symbols. A longer token is never allowed.
constexpr size_t kLongestToken = 256;

// In depth-first order.
struct TrieNode {
  Symbol symbol;
  uint16_t depth;  // 0 for a token's first symbol
  TokenId token;   // that ends here, or -1; tokens that are spelt alike have a node each
  uint32_t skip;   // the first node that is not below this one
};

class TokenTrie {
 public:
  TokenTrie(Tokenizer tokenizer, std::span<const TokenId> stop_tokens);

  // Empty for a token that is never allowed as text: a stop token, or a special one that is no marker.
  std::vector<Symbol> spelling(TokenId token) const;

  std::span<const TrieNode> plain() const { return plain_; }
  std::span<const uint32_t> plain_mask() const { return plain_mask_; }
  std::span<const TrieNode> others() const { return others_; }
  std::span<const TokenId> stop_tokens() const { return stop_tokens_; }

 private:
  Tokenizer tokenizer_;
  std::vector<TokenId> stop_tokens_;
  std::vector<TrieNode> plain_;
  std::vector<uint32_t> plain_mask_;
  std::vector<TrieNode> others_;
};

// Does nothing for a token past the end of the mask.
inline void allow_token(std::span<uint32_t> mask, TokenId token) {
  const size_t word = static_cast<uint32_t>(token) / 32;
  if (word < mask.size()) mask[word] |= 1U << (static_cast<uint32_t>(token) % 32);
}

}  // namespace shoal::grammar
