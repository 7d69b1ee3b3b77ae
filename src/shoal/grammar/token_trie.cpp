#include "shoal/grammar/token_trie.h"

#include <algorithm>

#include "shoal/text/bpe/unicode.h"

namespace shoal::grammar {
namespace {

using SpeltToken = std::pair<std::vector<Symbol>, TokenId>;

bool is_plain_token(std::string_view bytes) {
  uint32_t characters = 0;
  for (const unsigned char byte : bytes) {
    if (byte < ' ' || byte == '"' || byte == '\\' || byte == '<') return false;
    characters += (byte & 0xC0) == 0x80 ? 0 : 1;
  }
  return characters <= kPlainTokenLength && bpe::valid_prefix(bytes) == bytes.size();
}

std::vector<TrieNode> build_trie(std::vector<SpeltToken> tokens) {
  std::ranges::sort(tokens);
  std::vector<TrieNode> nodes;
  std::vector<size_t> path;
  const auto climb_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back())
      nodes[path.back()].skip = static_cast<uint32_t>(nodes.size());
  };
  for (const auto& [symbols, token] : tokens) {
    size_t shared = 0;
    while (shared < std::min(path.size(), symbols.size() - 1) &&
           nodes[path[shared]].symbol == symbols[shared])
      ++shared;
    climb_to(shared);
    for (size_t depth = shared; depth < symbols.size(); ++depth) {
      path.push_back(nodes.size());
      nodes.push_back({.symbol = symbols[depth], .depth = static_cast<uint16_t>(depth), .token = -1});
    }
    nodes.back().token = token;
  }
  climb_to(0);
  return nodes;
}

}  // namespace

TokenTrie::TokenTrie(Tokenizer tokenizer, std::span<const TokenId> stop_tokens)
    : tokenizer_(std::move(tokenizer)),
      stop_tokens_(stop_tokens.begin(), stop_tokens.end()),
      plain_mask_((tokenizer_.size() + 31) / 32) {
  std::vector<SpeltToken> plain;
  std::vector<SpeltToken> others;
  for (TokenId token = 0; token < tokenizer_.size(); ++token) {
    std::vector<Symbol> symbols = spelling(token);
    if (symbols.empty() || symbols.size() > kLongestToken) continue;
    const bool is_plain = !tokenizer_.is_special(token) && is_plain_token(tokenizer_.token_bytes(token));
    if (is_plain) allow_token(plain_mask_, token);
    (is_plain ? plain : others).emplace_back(std::move(symbols), token);
  }
  plain_ = build_trie(std::move(plain));
  others_ = build_trie(std::move(others));
}

std::vector<Symbol> TokenTrie::spelling(TokenId token) const {
  if (std::ranges::find(stop_tokens_, token) != stop_tokens_.end()) return {};
  if (tokenizer_.is_special(token)) {
    const Symbol marker = marker_symbol(tokenizer_.token(token));
    return marker < kSymbolCount ? std::vector<Symbol>{marker} : std::vector<Symbol>();
  }
  const std::string_view bytes = tokenizer_.token_bytes(token);
  std::vector<Symbol> symbols(bytes.size());
  std::ranges::transform(bytes, symbols.begin(), [](unsigned char byte) { return byte; });
  return symbols;
}

}  // namespace shoal::grammar
